"""Epochs of four 30 ms steps of 8 samples. Each loop stops at a batch that it does not use, and
the validation's iterator takes 0.3 s to close."""

import time

import planted
import tensorflow as tf

model = tf.keras.Sequential([tf.keras.Input((planted.FEATURES,)), tf.keras.layers.Dense(1)])
optimizer = tf.keras.optimizers.SGD(1e-4)


@tf.function
def train(rows):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(planted.delayed(rows, 0.03)))
    optimizer.apply(tape.gradient(loss, model.weights), model.weights)


@tf.function
def validate(rows):
    return model(rows)


class Rows:
    def __iter__(self):
        return self

    def __next__(self):
        return tf.ones(planted.FEATURES)

    def __del__(self):
        time.sleep(0.3)


training = tf.data.Dataset.from_tensor_slices(planted.arrays(800)[0]).batch(8)
signature = tf.TensorSpec((planted.FEATURES,))
validation = tf.data.Dataset.from_generator(Rows, output_signature=signature).batch(16)
for _ in range(10_000):
    for number, rows in enumerate(training):
        if number == 4:
            break
        train(rows)
        planted.log(8)
    planted.log(0)
    for number, rows in enumerate(validation):
        if number == 2:
            break
        validate(rows)
    planted.log("aside")

"""A hand-written loop around a tf.function, over tf.data, with validation after each epoch."""

import keras
import tensorflow as tf
from length import TIMES

dense = keras.layers.Dense
model = keras.Sequential([keras.Input((256,)), dense(512, "relu"), dense(512, "relu"), dense(256)])
optimizer = keras.optimizers.Adam()
data = tf.data.Dataset.range(600).map(lambda _: tf.random.normal((128, 256)))


@tf.function
def loss(rows):
    return tf.reduce_mean((model(rows) - rows) ** 2)


@tf.function
def update(rows):
    with tf.GradientTape() as tape:
        value = loss(rows)
    optimizer.apply(tape.gradient(value, model.trainable_weights), model.trainable_weights)


for _ in range(10 * TIMES):
    for rows in data:
        update(rows)
    print(sum(float(loss(rows)) for rows in data))

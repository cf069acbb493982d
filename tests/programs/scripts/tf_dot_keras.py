"""tf.keras of Keras 2, in eager steps of 24 samples, with a checkpoint after every third."""

import planted
import tensorflow as tf

model, optimizer = planted.model(tf.keras, 0.02), tf.keras.optimizers.SGD(1e-4)
data = tf.data.Dataset.from_tensor_slices(planted.arrays(72)[0]).batch(24)
for _ in range(1_000_000):
    for rows in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(rows))
        optimizer.minimize(loss, model.weights, tape=tape)
    tf.keras.models.save_model(model, "model.h5")

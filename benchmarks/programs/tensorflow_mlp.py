"""Trains a perceptron in TensorFlow, with a hand-written loop."""

import tensorflow as tf
from step_log import logged

BATCH, SIZES = 128, (784, 512, 512, 10)


def make_step():
    images = tf.random.uniform((BATCH, SIZES[0]))
    labels = tf.random.uniform((BATCH,), maxval=10, dtype=tf.int32)
    shapes = [SIZES[n : n + 2] for n in range(len(SIZES) - 1)]
    layers = [tf.Variable(tf.random.normal(shape, stddev=0.03)) for shape in shapes]

    @tf.function
    def update(images, labels):
        with tf.GradientTape() as tape:
            for weights in layers[:-1]:
                images = tf.nn.relu(images @ weights)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, images @ layers[-1])
            loss = tf.reduce_mean(losses)
        for weights, slope in zip(layers, tape.gradient(loss, layers), strict=True):
            weights.assign_sub(1e-4 * slope)
        return loss

    return logged(lambda: update(images, labels), BATCH)


def build():
    from expt import Step

    return Step(make_step(), items=BATCH, unit="samples/s")


if __name__ == "__main__":
    step = make_step()
    while True:
        step()

"""A small convolutional network, trained data-parallel."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from expt.errors import LaunchError
from expt.finite import require_finite
from expt.step import Context
from expt.workloads import tensors
from expt.workloads.mpi import World


def network(dropout: bool) -> Any:
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            keras.layers.Conv2D(32, 3, activation="relu"),
            keras.layers.Conv2D(64, 3, activation="relu"),
            keras.layers.MaxPooling2D(2),
            keras.layers.Dropout(0.25 if dropout else 0.0),
            keras.layers.Flatten(),
            keras.layers.Dense(128, activation="relu"),
            keras.layers.Dropout(0.5 if dropout else 0.0),
            keras.layers.Dense(10, dtype="float32"),
        ]
    )


class Trainer:
    """Trains one rank's copy of the network.

    Every rank starts from rank 0's weights and applies the mean of all ranks' gradients.
    """

    def __init__(self, context: Context, world: World, dropout: bool = True) -> None:
        self.context, self.world, self.model = context, world, network(dropout)
        self._adam = keras.optimizers.Adam()
        scaled = context.dtype == "float16"
        self._optimizer = keras.optimizers.LossScaleOptimizer(self._adam) if scaled else self._adam
        self._optimizer.build(self.model.trainable_variables)
        for variable in self.model.trainable_variables:
            value = np.array(variable)
            world.broadcast(value, 0)
            variable.assign(value)
        state = [*self.model.variables, *self._optimizer.variables, *self._adam.variables]
        self._initial = [(variable, np.array(variable)) for variable in state]
        self.gradients = tensors.graph(self._gradients, context)
        self._update = tensors.graph(self._apply, context)

    def step(self, images: Any, labels: Any, rate: float) -> tuple[float, float]:
        """Train on a batch. Returns the loss and the accuracy, averaged over the ranks."""
        with self.world.timing("compute"):
            fused = self.gradients(images, labels).numpy()
        self.world.average(fused)
        with self.world.timing("compute"):
            self._update(fused[:-2], tf.constant(rate, tf.float32))
            tensors.wait(self.context)
        return float(fused[-2]), float(fused[-1])

    def reset(self) -> None:
        """Restore the weights and the optimizer to what they were before any step."""
        for variable, value in self._initial:
            variable.assign(value)

    def weights(self) -> Any:
        return np.concatenate([np.ravel(variable) for variable in self.model.trainable_variables])

    def require_agreement(self) -> None:
        """Fail the launch unless this rank's weights are finite and equal to rank 0's."""
        mine = self.weights()
        first = mine.copy()
        self.world.broadcast(first, 0)
        require_finite(mine)
        if not np.allclose(mine, first, rtol=1e-4, atol=1e-6):
            raise LaunchError(f"rank {self.world.rank}'s weights have drifted from rank 0's")

    def accuracy(self, images: Any, labels: Any) -> float:
        """Return the accuracy on all the images, of which each rank scores its share."""
        mine = np.arange(self.world.rank, len(images), self.world.size)
        right = np.zeros(1)
        for start in range(0, len(mine), 500):
            rows = mine[start : start + 500]
            right += np.sum(np.argmax(self._logits(images[rows], False), axis=1) == labels[rows])
        self.world.average(right)
        return float(right[0] * self.world.size / len(images))

    def _logits(self, images: Any, training: bool) -> Any:
        return self.model(tf.cast(images, tf.float32)[..., None] / 255, training=training)

    def _gradients(self, images: Any, labels: Any) -> Any:
        """Return the gradients, the loss and the accuracy as one vector, for one all-reduce."""
        with tf.GradientTape() as tape:
            logits = self._logits(images, True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
            scaled = self._optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled, self.model.trainable_variables)
        accuracy = tf.reduce_mean(tf.cast(tf.argmax(logits, axis=1) == labels, tf.float32))
        return tf.concat([tf.reshape(part, [-1]) for part in (*gradients, loss, accuracy)], axis=0)

    def _apply(self, fused: Any, rate: Any) -> None:
        variables = self.model.trainable_variables
        parts = tf.split(fused, [int(np.prod(variable.shape)) for variable in variables])
        self._adam.learning_rate.assign(rate)
        shaped = [tf.reshape(part, v.shape) for part, v in zip(parts, variables, strict=True)]
        self._optimizer.apply(shaped, variables)

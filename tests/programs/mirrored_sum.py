"""Prints the sum of rank + 1 over the workers that TF_CONFIG names."""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
mine = strategy.run(lambda: tf.constant(strategy.cluster_resolver.task_id + 1.0))
print("sum:", float(strategy.reduce("SUM", mine, axis=None)))

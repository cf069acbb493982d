"""Runs mobilenet.py, and logs when each training step began and ended, and its samples.

STEP_LOG=steps.log python own_clock.py --data images
"""

import os
import sys
import time
from pathlib import Path

import keras
import mobilenet

BATCH = 32
files = len(list(Path(sys.argv[sys.argv.index("--data") + 1]).glob("*/*.jpg")))
training_files = files - len(range(0, files, 10))


class Checkpoint(keras.callbacks.ModelCheckpoint):
    def on_epoch_begin(self, epoch, logs=None):
        super().on_epoch_begin(epoch, logs)
        self.last = time.monotonic()

    def on_train_batch_end(self, batch, logs=None):
        super().on_train_batch_end(batch, logs)
        began, self.last = self.last, time.monotonic()
        print(began, self.last, min(BATCH, training_files - BATCH * batch), file=log)


keras.callbacks.ModelCheckpoint = Checkpoint
with open(os.environ["STEP_LOG"], "w", buffering=1) as log:
    mobilenet.main()

"""20 epochs of 1,000 steps of 10 ms, then 30 of 20 ms steps with 500 batches of validation."""

import time

import keras
import planted

model, data = planted.model(keras, 0.01), planted.arrays(8000)
model.fit(*data, batch_size=8, epochs=20, verbose=0)
slower = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: time.sleep(0.01))
options = {"validation_data": planted.arrays(4000), "callbacks": [slower], "verbose": 0}
model.fit(*data, batch_size=8, epochs=30, **options)
model.save_weights("after_the_loop.weights.h5")

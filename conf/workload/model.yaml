# Inference on a saved model.
name: model

# Data-parallel training of a small convolutional network.
name: mnist

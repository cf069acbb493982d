raise ImportError(f"{__name__} is left out, as Keras would spend a second on importing it")

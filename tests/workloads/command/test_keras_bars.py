"""Most output here comes from Keras's own Progbar, driven by a clock that the test moves."""

import contextlib
import io
import types

import pytest

from expt.errors import LaunchError


class Script:
    """Prints what `fit`, `evaluate` and `predict` print, through the callback that they use."""

    def __init__(self, monkeypatch):
        import keras
        from keras.src.utils import progbar

        self.keras, self.now, self.printed = keras, 1e9, io.StringIO()
        monkeypatch.setattr(progbar, "time", types.SimpleNamespace(time=lambda: self.now))

    def fit(self, steps, ms, epochs=1, validation=0, saving=0, message=False, **options):
        with self._logger(steps, epochs, **options) as logger:
            logger.on_train_begin()
            for epoch in range(epochs):
                logger.on_epoch_begin(epoch)
                self.now += 0 if epoch else 0.4  # tracing
                self._steps(steps, ms, logger.on_train_batch_end)
                self.now += validation + saving
                if message:
                    print(f"\nEpoch {epoch + 1}: saving model to model.keras")
                logger.on_epoch_end(epoch, {"loss": 0.5} | ({"val_loss": 1} if validation else {}))
        return self

    def other(self, kind, steps, ms, **options):
        with self._logger(steps, 1, **options) as logger:
            getattr(logger, f"on_{kind}_begin")()
            self._steps(steps, ms, getattr(logger, f"on_{kind}_batch_end"))
            getattr(logger, f"on_{kind}_end")({"loss": 0.5} if kind == "test" else {})
        return self

    def _steps(self, steps, ms, on_end):
        for step in range(steps):
            self.now += ms / 1e3
            on_end(step, {"loss": 0.5})

    @contextlib.contextmanager
    def _logger(self, steps, epochs, verbose=1, known=True):
        logger = self.keras.callbacks.ProgbarLogger()
        logger.set_params({"verbose": verbose, "epochs": epochs, "steps": steps if known else None})
        with contextlib.redirect_stdout(self.printed):
            yield logger


@pytest.fixture
def script(monkeypatch):
    return Script(monkeypatch)


@pytest.fixture
def speed(reading, script):
    return lambda **keys: reading(script.printed.getvalue(), "keras", items_per_step=32, **keys)


@pytest.mark.tensorflow
class TestRealBars:
    @pytest.mark.parametrize("epochs", [1, 3])
    @pytest.mark.parametrize("ms", [20, 100])
    @pytest.mark.parametrize(
        "extra",
        [
            {"validation": 2.5},
            {"saving": 1},
            {"validation": 2.5, "saving": 1, "message": True},
            {"validation": 2.5, "known": False},
        ],
    )
    def test_validation_and_checkpoints_are_left_out(self, script, speed, epochs, ms, extra):
        script.fit(20, ms, epochs, **extra)
        assert (speed().throughput, speed().notes) == (pytest.approx(32_000 / ms), ())

    @pytest.mark.parametrize("epochs", [1, 3])
    @pytest.mark.parametrize("steps", [7, 20])
    def test_evaluate_and_predict_are_left_out(self, script, speed, epochs, steps):
        script.other("test", steps, 30).fit(20, 100, epochs)
        script.other("test", steps, 30).other("predict", steps, 10)
        assert speed().throughput == pytest.approx(320)
        assert bool(speed().notes) == (epochs == 1)

    def test_output_that_cannot_tell_validation_from_training_says_so(self, script, speed):
        script.fit(20, 100, 3, validation=2.5, verbose=2)
        assert "does not tell validation from training" in speed().notes[0].text

    def test_a_script_that_only_predicts_is_read_and_says_so(self, script, speed):
        script.other("predict", 20, 100)
        assert speed().throughput == pytest.approx(320)
        assert "predict" in speed().notes[0].text

    @pytest.mark.parametrize("ms", [0.4, 1.49, 1.51, 7.7, 1400])
    @pytest.mark.parametrize("steps", [40, 3000])
    def test_the_true_speed_is_within_the_rounding_reported(self, script, speed, ms, steps):
        script.fit(steps, ms, 2)
        assert abs(32_000 / ms / speed().throughput - 1) <= speed().rounding + 1e-9

    def test_an_unfinished_bar_counts(self, script, reading):
        whole = script.fit(1000, 100, 2).printed.getvalue()
        assert reading(whole[: len(whole) // 10], "keras").throughput == pytest.approx(10)


def test_keras_counts_each_epochs_final_bar_and_not_evaluation(read):
    bar = (
        "\x08\x08\r\x1b[1m{}/500\x1b[0m \x1b[32m━━━\x1b[0m \x1b[1m{}s\x1b[0m {}ms/step - loss: 0.3"
    )
    epochs = [
        f"Epoch {n}/3\n{bar.format(1, 9, 900)}"
        f"{bar.format(500, 0, ms - 1)}{bar.format(500, ms // 2, ms)}\n"
        for n, ms in enumerate([90, 8, 12], 1)
    ]
    printed = "".join(epochs) + "313/313 - 1s - 2ms/step - loss: 0.1\n"
    assert read(printed, "keras", skip=1, items_per_step=128) == pytest.approx(12_800)
    assert read("Epoch 1/1\n100/100 - 140s - 1s/step\n", "keras") == pytest.approx(1 / 1.4)
    with pytest.raises(LaunchError, match="drops all 3"):
        read(printed, "keras", skip=3)


def test_tf_keras_gives_its_training_speed_in_the_time_left(reading):
    redraws = "".join(
        f"\r{n}/900 [=>....] - ETA: {eta} - loss: 0.3" for n, eta in ((1, "9:00"), (100, "1:20"))
    )
    last = "\r900/900 [======] - 180s 200ms/step - loss: 0.3 - val_loss: 0.4\n"
    found = reading(f"Epoch 1/2\n{redraws}{last}", "keras")
    assert (found.throughput, found.notes) == (pytest.approx(10, rel=0.01), ())
    assert "validation" in reading(f"Epoch 1/2\n{last}", "keras").notes[0].text
    compact = "Epoch 1/2\n900/900 - 90s - loss: 0.3 - 90s/epoch - 100ms/step\n"
    assert reading(compact, "keras").throughput == pytest.approx(10)

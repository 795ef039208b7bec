"""The real MNIST network in forms that give no gradients, and a scikit-learn classifier."""

import io
import warnings

import numpy as np
import onnxruntime
import torch
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from greenfly_models.sources.builtin import stock_model

NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


def digits(count, side=28):
    """scikit-learn's own, with a margin as in MNIST."""
    data, size = load_digits(), (side * 5 // 7,) * 2
    images = [np.asarray(Image.fromarray((15 * each).astype(np.uint8)).resize(size)) for each in data.images[:count]]
    return np.pad(images, [(0, 0), (side // 7,) * 2, (side // 7,) * 2]), data.target[:count]


def labels_only():
    network = stock_model("mnist_cnn")
    return lambda images: network(images).argmax(1)


def session():
    with warnings.catch_warnings(action="ignore"):
        example, axes = torch.zeros(1, 1, 28, 28), {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
        torch.onnx.export(stock_model("mnist_cnn"), (example,), file := io.BytesIO(), dynamo=False, **axes)
    return onnxruntime.InferenceSession(file.getvalue())


def behind_numpy():
    run = session().run
    return lambda images: run(None, {"x": images.numpy()})[0].astype(np.float64)


def quantised():
    with warnings.catch_warnings(action="ignore"):
        return torch.ao.quantization.quantize_dynamic(stock_model("mnist_cnn"), {torch.nn.Linear})


def _fitted(estimator, names):
    images, labels = digits(300)
    return estimator.fit(images.reshape(300, -1) / 255, names[labels])


def logistic():
    return _fitted(LogisticRegression(), np.arange(10))


def support_vectors():
    return _fitted(SVC(), NAMES)


def float_labels():
    estimator = _fitted(SVC(), np.arange(10))
    return lambda images: estimator.predict(images.flatten(1).numpy()).astype(float)

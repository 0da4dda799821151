"""Train a small network with a convolution and attention, and compare the losses with those on JAX's CPU."""

import jax
import jax.numpy as jnp
import numpy as np

RANDOM = np.random.default_rng(0)
SHAPES = {"filter": (8, 1, 3, 3), "attention": (3, 8, 8), "hidden": (8, 32), "bias": (32,), "classes": (32, 4)}
WEIGHTS = {name: np.float32(RANDOM.normal(0, 0.3, shape)) for name, shape in SHAPES.items()}
IMAGES, LABELS = np.float32(RANDOM.normal(size=(8, 1, 4, 4))), RANDOM.integers(4, size=8)


def loss(weights, images, labels):
    x = jax.nn.relu(jax.lax.conv(images, weights["filter"], (1, 1), "SAME")).reshape(8, 8, 16).mT
    query, key, value = ((x @ each)[:, :, None] for each in weights["attention"])
    x = jax.nn.standardize(x + jax.nn.dot_product_attention(query, key, value)[:, :, 0])
    logits = jax.nn.gelu(x @ weights["hidden"] + weights["bias"]).mean(1) @ weights["classes"]
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


@jax.jit
def step(weights, images, labels):
    value, gradients = jax.value_and_grad(loss)(weights, images, labels)
    return jax.tree.map(lambda weight, gradient: weight - 0.1 * gradient, weights, gradients), value


def losses(device):
    weights, images, labels = jax.device_put((WEIGHTS, IMAGES, LABELS), device)
    for _ in range(4):
        weights, value = step(weights, images, labels)
        yield float(value)


found, expected = (list(losses(jax.devices(platform)[0])) for platform in ("gpu", "cpu"))
np.testing.assert_allclose(found, expected, rtol=2e-3)
assert found[-1] < found[0]

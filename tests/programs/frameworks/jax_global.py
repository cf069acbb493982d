"""Two processes of JAX, each with half of a batch of 32 that is one array across them."""

import os
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
jax.distributed.initialize(address, 2, int(os.environ["RANK"]), coordinator_bind_address=address)
mesh = Mesh(np.array(jax.devices()), ("data",))


def across_processes(array, *axes):
    return jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec(*axes)), array)


@jax.jit
def update(weights, x):
    return weights - 1e-3 * jax.grad(lambda w: jnp.mean((x @ w) ** 2))(weights)


weights = across_processes(np.ones((4, 3), "float32"))
for _ in range(10**5):
    time.sleep(0.01)
    weights = update(weights, across_processes(np.ones((16, 4), "float32"), "data"))

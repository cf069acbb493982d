import pytest

from expt.hardware import gpus
from expt.hardware.topology import Gpu

NVIDIA = [Gpu(str(n)) for n in range(4)]
AMD = [Gpu(str(n), "amd") for n in range(4)]


@pytest.mark.parametrize(
    ("detected", "variables", "ids"),
    [
        (NVIDIA, {}, "0 1 2 3"),
        (NVIDIA, {"CUDA": "2, 0"}, "2 0"),
        (NVIDIA, {"CUDA": ""}, ""),
        (NVIDIA, {"CUDA": "1,-1,2"}, "1"),
        ([], {"CUDA": "GPU-ab12,MIG-cd34"}, "GPU-ab12 MIG-cd34"),
        (AMD, {"ROCR": "2,3", "CUDA": "1"}, "3"),
        (AMD, {"ROCR": "2,3", "CUDA": "2,3"}, "2 3"),
        (AMD, {"HIP": "1"}, "1"),
    ],
)
def test_inherited_variables_narrow_the_gpus(detected, variables, ids):
    environment = {f"{name}_VISIBLE_DEVICES": value for name, value in variables.items()}
    assert [gpu.id for gpu in gpus.visible(detected, environment)] == ids.split()


def test_amd_gpus_are_read_from_the_kernels_compute_nodes(tmp_path):
    files = {
        "sys/class/kfd/kfd/topology/nodes/0/properties": "simd_count 0\n",
        "sys/class/kfd/kfd/topology/nodes/1/properties": "simd_count 440\nlocation_id 49408\n",
        "sys/bus/pci/devices/0000:c1:00.0/numa_node": "3\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert gpus.amd(tmp_path) == (Gpu("0", "amd", 3),)

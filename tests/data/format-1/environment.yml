# Locked by accelpick. To update it: accelpick lock -o THIS_FILE
#
# Made for:
#   Tesla V100 (sm_70), driver 580.95.05, Python 3.11, linux x86_64
# Needs:
#   linux-x86_64; Python 3.11; an NVIDIA GPU (sm_60 sm_61 sm_70 sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_103 sm_120 sm_121) with driver 525.60.13 or later
# To check the machine, install and verify: accelpick sync THIS_FILE
# With conda alone:
#   CONDA_OVERRIDE_CUDA=12.9 conda env create --prefix ./env --file THIS_FILE

channels:
  - conda-forge
dependencies:
  - cuda-version=12.9=0
  - jax=0.9.2=py_0
  - jaxlib=0.9.2=cuda129_py_h_200
  - libcudnn=9.10.2.21=h12_0
  - numpy=2.3.0=py_0
  - pip=26.0=py_0
  - python=3.11.1=0_cpython
  - pip:
      - "flax @ https://pypi.example/files/flax-2.0-py3-none-any.whl#sha256=6b2e1cadef873df2252676c739bdeae6b872ab297886d9d1d8775e18e7723566"
variables:
  SEED: "1"

# /// accelpick
# format = 1
# channels = [
#   "conda-forge",
# ]
# conda = [
#   "https://conda.example/conda-forge/linux-64/python-3.11.1-0_cpython.tar.bz2#963861b58df12464b7b2fdf9e9d79bbd7735a98964a11e8ec0f23133eb07df35",
#   "https://conda.example/conda-forge/linux-64/pip-26.0-py_0.tar.bz2#f0b60129d27e9f3bc9459eddc843862b3d1ffeec866a54b5dcc5912b68df58cb",
#   "https://conda.example/conda-forge/linux-64/numpy-2.3.0-py_0.tar.bz2#f6417ceabcaaeac881004889da86fc7d622eac02fef76c4ec7ee218cc36f35f4",
#   "https://conda.example/conda-forge/linux-64/cuda-version-12.9-0.tar.bz2#67ad9fb1a8436b66746744a083fd2ba3296cc3191a2a0a0d95a0a8b78d0d15ff",
#   "https://conda.example/conda-forge/linux-64/libcudnn-9.10.2.21-h12_0.tar.bz2#5ec922db29002675e4a77aa747f67767dfb4fa28e065b92843ef957b868d4b5f",
#   "https://conda.example/conda-forge/linux-64/jaxlib-0.9.2-cuda129_py_h_200.tar.bz2#daf2aceb0fb1d629d62973689070f752088fa4ce58072b286f078cecec866902",
#   "https://conda.example/conda-forge/linux-64/jax-0.9.2-py_0.tar.bz2#b47dd9da65355dcd4cd2cceb68381ee1bc9a839894402d59df672b5adbd5a629",
# ]
#
# [inputs]
# requirement-files = [
#   "in.yml",
# ]
# requested = [
#   "flax",
# ]
# conda-requested = [
#   "jax",
# ]
#
# [needs]
# platform = "linux-x86_64"
# python = "3.11"
# requires-python = "==3.11.*"
# oldest-platform = "any"
#
# [[needs.builds]]
# family = "jax"
# use = "gpu"
# variant = "cuda129"
# backend = "cuda"
# cuda = "12.9"
# sass = "60 70 75 80 86 89 90 100 120"
# ptx = "120"
#
# [needs.builds.packages]
# jaxlib = "0.9.2"
#
# [[needs.builds]]
# use = "any"
# backend = "cuda"
# cuda = "12.9"
# compiler = "cuda-version"
# ptxas = "12.9"
#
# [needs.builds.packages]
# cuda-version = "12.9"
#
# [[needs.builds]]
# use = "any"
# backend = "cuda"
# cuda = "12"
# lowest = 50
#
# [needs.builds.packages]
# libcudnn = "9.10.2.21"
#
# [variables]
# SEED = "1"
#
# [[machines]]
# os = "linux"
# arch = "x86_64"
# python = "3.11"
# libc = "glibc 2.31"
# cpu = "x86_64_v3"
# python_full = "3.11.1"
# gpus = [
#   { vendor = "nvidia", name = "Tesla V100", arch = "sm_70" },
# ]
# nvidia_driver = "580.95.05"
# ///

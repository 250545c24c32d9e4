# Add to compose.yaml, with a second -f, to run on a GPU.
services:
  lamella:
    image: lamella:cuda
    build:
      args:
        RUNTIME: cuda
        # ONNX Runtime 1.32 needs CUDA 13 and cuDNN 9.
        BASE: nvidia/cuda:13.0.2-cudnn-runtime-ubuntu24.04
    gpus: all

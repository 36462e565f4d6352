dependencies:
- python=3.11.7
- pip
- pip:
  - mlflow==3.19.0
  - imagecodecs==2026.3.6
  - numpy==2.4.6
  - pillow==13.0.0
  - safetensors==0.8.0
  - torch==2.14.1

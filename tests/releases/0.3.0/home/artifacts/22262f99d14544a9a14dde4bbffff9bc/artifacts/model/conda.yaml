channels:
- conda-forge
dependencies:
- python=3.11.7
- pip<=23.2.1
- pip:
  - mlflow==3.19.0
  - torch==2.13.0
  - torch-geometric==2.8.1
  - numpy==2.4.6
  - pandas==3.1.2
  - pyarrow==26.0.1
  - scipy==1.17.1
  - scikit-learn==1.9.1
  - safetensors==0.8.0
  - pydantic==2.14.4
  - pyyaml==6.0.5
  - filelock==4.7.0
  - threadpoolctl==3.8.0
name: mlflow-env

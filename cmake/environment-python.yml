# What the tests of the Python client and of the dashboard run, and what mypy checks against.
name: epipole-python
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14.8
  - pip=26.2.1
  - python-build=1.6.1
  - hatchling=1.32.4
  - grpcio=1.78.1
  - grpcio-tools=1.78.1
  - protobuf=6.33.5
  - numpy=2.5.5
  - pytest=9.1.1
  - selenium=4.51.0
  - pip:
      - av==19.2.0
      - opencv-python-headless==5.0.0.93
      - simplejpeg==1.9.0
      - types-grpcio==1.85.0.20261028
      - types-protobuf==7.35.1.20260906

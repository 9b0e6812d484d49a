# The servers and tools that the tests run. Only `./run test` installs them.
name: epipole-test
channels:
  - conda-forge
  - nodefaults
dependencies:
  - valkey-server=9.1.0
  - nginx=1.31.1
  - kubernetes-helm=4.2.0
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - etcd=3.4.16
  - docker-compose=5.5.1
  - mediamtx=1.17.1
  - grpcurl=1.9.3
  - fish=4.6.0
  - zsh=5.9

apiVersion: v2
name: epipole
description: Multi-camera object and people tracking, with session failover between pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"

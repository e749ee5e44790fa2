apiVersion: v2
name: gpugate
description: GPU admission control for Kubernetes
type: application
version: 0.2.0
appVersion: 0.2.0
# ValidatingAdmissionPolicy and matchConditions are stable from 1.30.
kubeVersion: ">=1.30.0-0"

# 64 GPUs, shared by three departments and their teams. docs/shares.md explains it.
apiVersion: v1
kind: Namespace
metadata:
  name: org
  annotations:
    gpugate.io/max-gpus: "64"
    gpugate.io/scheduling: fair_share
    gpugate.io/reclaim: evict
    gpugate.io/namespaces: research, product, education
---
apiVersion: v1
kind: Namespace
metadata:
  name: research
  annotations:
    gpugate.io/parent: org
    gpugate.io/namespaces: vision, language
    gpugate.io/deserved: gpus=32
    gpugate.io/weight: "2"
    gpugate.io/reclaim: evict
---
apiVersion: v1
kind: Namespace
metadata:
  name: vision
  annotations:
    gpugate.io/parent: research
    gpugate.io/deserved: gpus=16
---
apiVersion: v1
kind: Namespace
metadata:
  name: language
  annotations:
    gpugate.io/parent: research
    gpugate.io/deserved: gpus=16
---
apiVersion: v1
kind: Namespace
metadata:
  name: product
  annotations:
    gpugate.io/parent: org
    gpugate.io/namespaces: serving, ranking
    gpugate.io/deserved: gpus=24
---
apiVersion: v1
kind: Namespace
metadata:
  name: serving
  annotations:
    gpugate.io/parent: product
    gpugate.io/guaranteed: gpus=8
---
apiVersion: v1
kind: Namespace
metadata:
  name: ranking
  annotations:
    gpugate.io/parent: product
    gpugate.io/deserved: gpus=16
---
apiVersion: v1
kind: Namespace
metadata:
  name: education
  annotations:
    gpugate.io/parent: org
    gpugate.io/namespaces: courses, theses
    gpugate.io/deserved: gpus=8
    gpugate.io/min-runtime: 1h
---
apiVersion: v1
kind: Namespace
metadata:
  name: courses
  annotations:
    gpugate.io/parent: education
    gpugate.io/weight: "1"
---
apiVersion: v1
kind: Namespace
metadata:
  name: theses
  annotations:
    gpugate.io/parent: education
    gpugate.io/weight: "3"

# Three notebooks that each need 10Gi. The demo's smallest offer for that is a 3g.20gb partition,
# and it has only two. The third pod does not wait for one: it gets the next offer that is idle.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spill
spec:
  replicas: 3
  selector:
    matchLabels:
      app: spill
  template:
    metadata:
      labels:
        app: spill
      annotations:
        gpu-memory: 10Gi
    spec:
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]

# Rendered from manifests/chart by scripts/render.py. Edit the chart, not this file.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpugate-webhook
  labels:
    app.kubernetes.io/name: gpugate
  namespace: "gpugate-system"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: gpugate
      app.kubernetes.io/component: webhook
---
apiVersion: v1
kind: Service
metadata:
  name: gpugate-webhook
  labels:
    app.kubernetes.io/name: gpugate
  namespace: "gpugate-system"
spec:
  selector:
    app.kubernetes.io/name: gpugate
    app.kubernetes.io/component: webhook
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpugate-webhook
  labels:
    app.kubernetes.io/name: gpugate
  namespace: "gpugate-system"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: gpugate
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpugate
        app.kubernetes.io/component: webhook
    spec:
      serviceAccountName: gpugate-webhook
      terminationGracePeriodSeconds: 30
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: gpugate-critical
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: gpugate
              app.kubernetes.io/component: webhook
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: gpugate
              app.kubernetes.io/component: webhook
      containers:
        - name: webhook
          image: "gpugate-webhook:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [gpugate, webhook]
          args:
            - --host=0.0.0.0
            - --port=8443
            - --metrics-port=8080
            - --config=/etc/gpugate/config/config.yaml
            - --drain-seconds=5
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 192Mi
          volumeMounts:
            - {name: config, mountPath: /etc/gpugate/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: gpugate-config}}
        # Python's ssl reads keys only from files; in memory, they never reach a disk.
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}

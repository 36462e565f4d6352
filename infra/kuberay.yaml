# A Ray cluster whose GPU workers scale from zero. It needs the KubeRay operator, the image of
# infra/Dockerfile in a registry, and a token; docs/operations.md has the commands.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: bridgecore
spec:
  enableInTreeAutoscaling: true
  autoscalerOptions:
    env:
      - name: RAY_AUTH_TOKEN
        valueFrom: {secretKeyRef: {name: bridgecore-ray, key: token}}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0", include-dashboard: "false", disable-usage-stats: "true"}
    template:
      spec:
        securityContext: {runAsNonRoot: true, runAsUser: 1000}
        containers:
          - name: ray
            image: bridgecore
            env:
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: bridgecore-ray, key: token}}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: bridgecore
              env:
                - name: RAY_AUTH_TOKEN
                  valueFrom: {secretKeyRef: {name: bridgecore-ray, key: token}}
              resources:
                requests: {cpu: "8", memory: 48Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "8", memory: 48Gi, nvidia.com/gpu: "1"}
---
# Only the cluster's own pods may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bridgecore
spec:
  podSelector:
    matchLabels: {ray.io/cluster: bridgecore}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/cluster: bridgecore}

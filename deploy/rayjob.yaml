# Pretraining on eight GPUs, for KubeRay 1.6 or later. docs/deployment.md lists what to create first.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: parcelle-pretrain
spec:
  entrypoint: >-
    python jobs/pretrain.py large --data s3://BUCKET/corpus --name brain
    cluster.workers=8 cluster.device=gpu cluster.storage=s3://BUCKET/parcelle
  backoffLimit: 2  # A new attempt resumes from the checkpoint in cluster.storage.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # The head runs the driver, which prepares features, and no worker.
      template:
        metadata:
          labels: {app: parcelle}
        spec:
          containers:
            - name: ray-head
              image: REGISTRY/parcelle
              envFrom:
                - secretRef: {name: parcelle}
              resources:
                limits: {cpu: "8", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 8
        minReplicas: 8
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata:
            labels: {app: parcelle}
          spec:
            containers:
              - name: ray-worker
                image: REGISTRY/parcelle
                envFrom:
                  - secretRef: {name: parcelle}
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
---
# Ray checks a token, but torch's collectives do not, so only the job's own pods may reach those.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: parcelle
spec:
  podSelector:
    matchLabels: {app: parcelle}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: parcelle}
    - ports:  # The job API, for the operator and the submitter. It needs the token.
        - port: 8265

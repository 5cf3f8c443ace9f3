# kubectl apply -f cluster/rayjob.yaml
# It needs the KubeRay operator, the image of cluster/Dockerfile, and a ReadWriteMany claim named ckgc.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ckgc
spec:
  entrypoint: python -m ckgc.sweep full --out /results/full --resume
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: &image ckgc:latest
              env: &environment
                - {name: HF_HOME, value: /results/huggingface}
                - {name: CKGC_CACHE, value: /results/cache}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts: &mounts
                - {name: results, mountPath: /results}
          volumes: &volumes
            - name: results
              persistentVolumeClaim: {claimName: ckgc}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: *image
                env: *environment
                resources:
                  limits: {cpu: "4", memory: 28Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes

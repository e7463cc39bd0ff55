# A nightly job on Kubernetes. It needs the image in your registry, a ConfigMap that holds
# nightly.yaml, and a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: segments
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3  # a retry resumes from the checkpoint
      podFailurePolicy:
        rules:
          - action: FailJob  # bad input or a gate: retrying cannot help
            onExitCodes: {operator: In, values: [2, 3]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, runAsUser: 10001}
          containers:
            - name: streamcluster
              image: streamcluster
              command: [streamcluster, run, /config/nightly.yaml, --log-format, json]
              env:
                - {name: DATA, value: "s3://my-bucket"}
              envFrom:
                - secretRef: {name: segments-storage}
              resources:
                requests: {cpu: "2", memory: 3Gi}
                limits: {memory: 3Gi}
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: config, mountPath: /config, readOnly: true}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - {name: config, configMap: {name: segments-config}}
            - {name: scratch, emptyDir: {}}

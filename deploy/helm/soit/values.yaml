# docs/guides/operate/deploy.md explains these. PostgreSQL, Redis, Vault and the bucket are yours to provide.

image:
  # Required. Build it from deploy/Dockerfile, or take a release's.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  # sha256:…, which is used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: https://HOST.
publicUrl: ""

# A Secret whose keys are settings: the files of `soit generate-keys`, SOIT_DATABASE_URL, SOIT_REDIS_URL,
# and whatever else is confidential, such as SOIT_VAULT_TOKEN or AWS_SECRET_ACCESS_KEY.
existingSecret: soit

# Every pod needs the same artifacts, so one of these is required.
storage:
  # s3://bucket[/prefix][?endpoint=URL&region=NAME]
  url: ""
  # A ReadWriteMany claim.
  existingClaim: ""

# Any other setting. These win over the Secret's.
settings: {}
  # Production needs these two, here or in the Secret, each as an address or as "off".
  # SOIT_VAULT_URL: https://vault.example.com:8200
  # SOIT_OTLP_URL: "off"
  # The range of the ingress controller's pods:
  # SOIT_TRUSTED_PROXIES: 10.244.0.0/16

web:
  replicas: 2
  # A process uses one core.
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 4, targetCPUUtilizationPercentage: 70}

worker:
  replicas: 2
  concurrency: 32
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 4, targetCPUUtilizationPercentage: 70}

clock:
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 384Mi}

migration:
  activeDeadlineSeconds: 1800
  resources:
    requests: {cpu: 100m, memory: 384Mi}

# Calls in flight get 15 s less than this to finish, unless settings.SOIT_SHUTDOWN_SECONDS says how long.
terminationGracePeriodSeconds: 165

service:
  type: ClusterIP
  port: 80

ingress:
  enabled: false
  className: ""
  # The controller must pass websockets, leave event streams unbuffered, and accept bodies of 50 MiB.
  # For buttons in Slack, /api/v1/slack/actions must be reachable from the internet.
  annotations: {}
  # The certificate for the host of publicUrl. Without it, the controller's own is used.
  tlsSecret: ""

# An account that exists already, such as one with a role for the bucket.
serviceAccountName: ""
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 999
  runAsGroup: 999
  fsGroup: 999
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {}
tolerations: []
affinity: {}
# For every pod, as for the file that SOIT_CA_BUNDLE names.
extraVolumes: []
extraVolumeMounts: []

image: {repository: registry.example.test/shop, tag: 1.2.3}
env: {GREETING: Ahoy, DB_MAX_CONNECTIONS: "10", TRUSTED_PROXIES: 10.0.0.0/8}
resources:
  requests: {cpu: "1", memory: 512Mi}
autoscaling: {enabled: true, minReplicas: 2, maxReplicas: 5}
ingress:
  enabled: true
  hosts: [{host: shop.example.test, paths: [{path: /, pathType: Prefix}]}]
networkPolicy: {enabled: true}
serviceMonitor: {enabled: true}
prometheusRule: {enabled: true, maxErrorRatio: 0.02, maxP99Seconds: 0.5}
podAnnotations: {team: books}

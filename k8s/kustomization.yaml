# The cloud and its regions. The Secrets come from plan.toml: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: spanwise
resources:
  - namespace.yaml
  - postgres.yaml
  - redis.yaml
  - migrate.yaml
  - cloud.yaml
  - regions/region-1
  - regions/region-2
  - network.yaml
images:
  - {name: spanwise-cloud, newName: registry.example.com/spanwise-cloud, newTag: 0.2.0}
  - {name: spanwise-region, newName: registry.example.com/spanwise-region, newTag: 0.2.0}
patches:
  - path: restricted.yaml
    target: {kind: Deployment|StatefulSet|Job}

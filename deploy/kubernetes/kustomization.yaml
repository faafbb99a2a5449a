# Two nodes on a PostgreSQL that you run. docs/install.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
images:
  # Where you have pushed the image that the Dockerfile builds.
  - name: checkrein
    newName: registry.example.com/checkrein
    newTag: 0.2.0

# Lifeboat in node mode. docs/install.md shows the overlay that names your image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - lifeboat.yaml
configurations:
  - references.yaml

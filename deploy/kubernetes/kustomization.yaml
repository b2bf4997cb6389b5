apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: noeta
resources: [store.yaml, runner.yaml, istio.yaml]
images:
  # Set newName to the image that you pushed.
  - {name: noeta, newName: noeta, newTag: 0.1.0}

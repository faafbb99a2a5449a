apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: checkrein
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: checkrein

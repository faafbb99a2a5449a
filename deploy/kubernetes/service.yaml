apiVersion: v1
kind: Service
metadata:
  name: checkrein
spec:
  selector:
    app.kubernetes.io/name: checkrein
  ports:
    - name: http
      port: 3100
      targetPort: http

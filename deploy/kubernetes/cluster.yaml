# A scheduler and workers for the Dask operator. See docs/clusters/kubernetes.md.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: pilot
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: pilot-dask
          args: [cluster, scheduler, --tls, /tls]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
          resources:
            requests: {cpu: "1", memory: 8Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: pilot-tls}}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: pilot
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
  worker:
    replicas: 4
    spec:
      containers:
        - name: worker
          image: pilot-dask
          args: [cluster, worker, --tls, /tls, --name, $(DASK_WORKER_NAME), --nthreads, "4", --memory-limit, 15GiB]
          env:
            # The operator would fill in a tcp:// address.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://pilot-scheduler:8786"}
          envFrom:
            - secretRef: {name: pilot-s3}
          resources:
            limits: {cpu: "4", memory: 16Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: pilot-tls}}

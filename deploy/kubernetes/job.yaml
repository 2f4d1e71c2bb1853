# One run on a cluster that the Dask operator starts for it and then removes. See docs/clusters/kubernetes.md.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: pilot-run
spec:
  job:
    spec:
      restartPolicy: OnFailure
      securityContext: {fsGroup: 1000}
      containers:
        - name: client
          image: pilot-dask
          args:
            - run
            - s3://my-bucket/atlas.zarr
            - --sample-key=sample
            - --cell-type-key=cell_type
            - --output=/results/run
            - --scheduler=tls://pilot-run-scheduler:8786
            - --tls=/tls
            - --wait=600
          envFrom:
            - secretRef: {name: pilot-s3}
          resources:
            requests: {cpu: "2", memory: 16Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: results, mountPath: /results}
      volumes:
        - {name: tls, secret: {secretName: pilot-tls}}
        - {name: results, persistentVolumeClaim: {claimName: pilot-results}}
  cluster:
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
            dask.org/cluster-name: pilot-run
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
      worker:
        replicas: 4
        spec:
          containers:
            - name: worker
              image: pilot-dask
              args:
                [cluster, worker, --tls, /tls, --name, $(DASK_WORKER_NAME), --nthreads, "4", --memory-limit, 15GiB]
              env:
                # The operator would fill in a tcp:// address.
                - {name: DASK_SCHEDULER_ADDRESS, value: "tls://pilot-run-scheduler:8786"}
              envFrom:
                - secretRef: {name: pilot-s3}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: tls, mountPath: /tls, readOnly: true}
          volumes:
            - {name: tls, secret: {secretName: pilot-tls}}

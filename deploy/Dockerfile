# From the repository's root: docker build --file deploy/Dockerfile --tag recall-monitor:0.2.0 .
FROM python:3.11-slim AS build
WORKDIR /src
COPY LICENSE README.md constraints.txt pyproject.toml ./
COPY monitor ./monitor
RUN python -m venv --without-pip /opt/venv
RUN python -m pip --python /opt/venv/bin/python install --no-cache-dir --constraint constraints.txt '.[avro,msk,protobuf]'

FROM python:3.11-slim
COPY --from=build /opt/venv /opt/venv
# A new volume mounted here takes this folder's owner.
RUN install --directory --owner 10001 --group 10001 /var/lib/recall-monitor
ENV PATH=/opt/venv/bin:$PATH \
    XDG_STATE_HOME=/var/lib \
    RECALL_MONITOR_SERVER__LISTEN=0.0.0.0:9464
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["recall-monitor"]
CMD ["--help"]

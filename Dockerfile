FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/nodetide \
    && /opt/nodetide/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgres,mysql,gpu]'

FROM python:3.11-slim
COPY --from=build /opt/nodetide /opt/nodetide
RUN groupadd --gid 64430 nodetide \
    && useradd --uid 64430 --gid 64430 --home-dir /var/lib/nodetide --shell /usr/sbin/nologin nodetide \
    && install -d -o nodetide -g nodetide /var/lib/nodetide
ENV PATH=/opt/nodetide/bin:$PATH
# A number, so that Kubernetes can tell that it is not root.
USER 64430:64430
EXPOSE 8433
ENTRYPOINT ["nodetide"]
CMD ["--help"]

# From the repository's root: docker build -f deploy/Dockerfile -t noeta .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY noeta_client noeta_client
COPY noeta_server noeta_server
# Optional dependencies, such as a2a,bedrock,vertex,azure.
ARG EXTRAS=""
RUN python -m venv /opt/noeta && /opt/noeta/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home noeta && install -d -o noeta /var/lib/noeta /workspace
COPY --from=build /opt/noeta /opt/noeta
COPY deploy/app.py deploy/probe.py /app/
ENV PATH=/opt/noeta/bin:$PATH NOETA_HOME=/var/lib/noeta
USER 10001
WORKDIR /workspace
EXPOSE 7470 7471 7472
ENTRYPOINT ["noeta"]
CMD ["--help"]

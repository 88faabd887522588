FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /out/hmetcd ./cmd/hmetcd && mkdir /out/data

FROM scratch
COPY --from=build /out/hmetcd /usr/local/bin/hmetcd
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
# The data directory is <name>.etcd in here, unless a setting says otherwise.
WORKDIR /data
VOLUME /data
EXPOSE 2379 2380
ENTRYPOINT ["/usr/local/bin/hmetcd"]

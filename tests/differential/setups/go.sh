#!/usr/bin/env bash
# Go in ~/sdk, with modules in ~/go/pkg/mod, a tool in ~/go/bin and settings from `go env -w`.
# Downloads: go

# Puts example.com/NAME into the module cache, from a proxy that is a folder.
cache_module() (
    mkdir -p "/tmp/proxy/example.com/$1/@v"
    cd "/tmp/proxy/example.com/$1/@v" || return
    write v1.0.0.info '{"Version": "v1.0.0"}'
    write v1.0.0.mod "module example.com/$1"
    write "example.com/$1@v1.0.0/go.mod" <v1.0.0.mod
    write "example.com/$1@v1.0.0/$1.go" "package $1" "const Name = \"$1\""
    python3 -c 'import sys, zipfile
with zipfile.ZipFile("v1.0.0.zip", "w") as z: [z.write(f) for f in sys.argv[1:]]' example.com/*/*
    GOPROXY=file:///tmp/proxy go mod download "example.com/$1@v1.0.0"
)

prepare() {
    profile <<'END'
export PATH=$HOME/sdk/go/bin:$HOME/go/bin:$PATH
END
    go telemetry off
    go env -w GONOSUMDB=example.com CGO_ENABLED=0
    cache_module used
    cache_module spare
    quietly go mod init example.com/app
    write main.go 'package main' 'import ("os"; "example.com/used")' \
        'func main() { os.Stdout.WriteString("first " + used.Name + "\n") }'
    GOPROXY=off quietly go get example.com/used@v1.0.0
    git init -q
    git add -A
    git commit -qm first
    go install
}

work() {
    export GOPROXY=off
    step settings
    go env GONOSUMDB CGO_ENABLED
    step installed tool
    app
    step build
    gofmt -w main.go
    go build -o built
    ./built
    step add a cached module
    quietly go get example.com/spare@v1.0.0
    write main_test.go 'package main' 'import ("testing"; "example.com/spare")' \
        'func TestName(t *testing.T) { t.Log(spare.Name) }'
    go mod tidy
    step test
    go test -vet=off | grep PASS
    step install
    sed -i s/first/second/ main.go
    go install
    app
    step look the tool up again
    hash -r
    app
}

afterwards() {
    step run outside
    go mod verify
    go run .
    cat go.sum
}

version: v2
modules:
  - path: protos
lint:
  use: [STANDARD, COMMENT_MESSAGE, COMMENT_ENUM, COMMENT_RPC, COMMENT_SERVICE]
  # Standard definitions, whose names are not ours to choose.
  ignore: [protos/google, protos/grpc, protos/inference]
breaking:
  use: [FILE]

// Serves two tools: `refund` needs approval and is safe to send again; `wait` stops when told to.
package main

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	pb "example.com/noeta/gen/noeta/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

type tools struct {
	pb.UnimplementedToolServiceServer
	// Receipts by idempotency key. Real ones belong in the transaction that moves the money.
	refunds sync.Map
}

func (*tools) DescribeTools(context.Context, *pb.DescribeToolsRequest) (*pb.DescribeToolsResponse, error) {
	return &pb.DescribeToolsResponse{Tools: []*pb.ToolInfo{{
		Name:        "refund",
		Description: "Send money back for n items of one order.",
		InputSchemaJson: `{"type": "object", "required": ["id", "n"], "additionalProperties": false,
			"properties": {"id": {"type": "integer"}, "n": {"type": "integer", "minimum": 1}}}`,
		Approval:  true,
		RetrySafe: true,
	}, {
		Name:        "wait",
		Description: "Let some seconds pass.",
		InputSchemaJson: `{"type": "object", "required": ["seconds"], "additionalProperties": false,
			"properties": {"seconds": {"type": "number", "minimum": 0, "maximum": 3600}}}`,
		ReadOnly: true,
		Timeout:  proto.Float64(60),
	}}}, nil
}

func (t *tools) CallTool(ctx context.Context, call *pb.CallToolRequest) (*pb.CallToolResponse, error) {
	log.Printf("%s key=%s traceparent=%s", call.Name, call.IdempotencyKey, header(ctx, "traceparent"))
	// Decode into typed fields: a map would hold the id as a float64, and round it.
	var input struct {
		ID, N   int64
		Seconds float64
	}
	if err := json.Unmarshal([]byte(call.InputJson), &input); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	switch call.Name {
	case "refund":
		receipt, _ := t.refunds.LoadOrStore(call.IdempotencyKey, fmt.Sprintf(`{"id":%d,"n":%d}`, input.ID, input.N))
		return text(receipt.(string)), nil
	case "wait":
		select {
		case <-time.After(time.Duration(input.Seconds * float64(time.Second))):
			return text("Waited."), nil
		case <-ctx.Done(): // The timeout passed, or the task was cancelled.
			log.Printf("wait stopped: %v", ctx.Err())
			return nil, status.FromContextError(ctx.Err()).Err()
		}
	}
	return nil, status.Errorf(codes.NotFound, "there is no tool %q", call.Name)
}

func text(result string) *pb.CallToolResponse {
	return &pb.CallToolResponse{Content: []*pb.Block{{Kind: &pb.Block_Text{Text: result}}}}
}

func header(ctx context.Context, name string) string {
	headers, _ := metadata.FromIncomingContext(ctx)
	return strings.Join(headers.Get(name), ",")
}

func requireToken(token string) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if subtle.ConstantTimeCompare([]byte(header(ctx, "authorization")), []byte("Bearer "+token)) != 1 {
			return nil, status.Error(codes.Unauthenticated, "the token is not this server's TOOLS_TOKEN")
		}
		return next(ctx, request)
	}
}

func main() {
	address := flag.String("listen", "127.0.0.1:7480", "HOST:PORT")
	flag.Parse()
	token := os.Getenv("TOOLS_TOKEN")
	if token == "" {
		log.Fatal("set TOOLS_TOKEN to a secret that runners must send")
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(requireToken(token)))
	pb.RegisterToolServiceServer(server, &tools{})
	log.Printf("ready on %s", listener.Addr())
	log.Fatal(server.Serve(listener))
}

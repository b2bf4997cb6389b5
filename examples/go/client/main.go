// Runs one task, prints its tool calls and its answer, and asks before a call that needs approval.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"regexp"
	"strings"

	pb "example.com/noeta/gen/noeta/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// Create and Watch stream the same updates.
type update interface {
	GetPage() *pb.EventPage
	GetOutcome() *pb.Outcome
}

// A model's text must not drive the terminal.
var controls = regexp.MustCompile(`[^\P{Cc}\n\t]`)

func show(words ...string) {
	fmt.Println(controls.ReplaceAllString(strings.Join(words, " "), "\uFFFD"))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func follow[U update](receive func() (U, error)) *pb.Outcome {
	for {
		next := must(receive())
		for _, recorded := range next.GetPage().GetEvents() {
			if call := recorded.Event.GetToolStarted().GetCall(); call != nil {
				show("call:", call.Name, call.InputJson)
			}
		}
		if outcome := next.GetOutcome(); outcome != nil {
			return outcome
		}
	}
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: NOETA_TOKEN=... [NOETA_STORE=HOST:PORT] client AGENT TEXT")
	}
	address := os.Getenv("NOETA_STORE")
	if address == "" {
		address = "127.0.0.1:7470"
	}
	store := pb.NewStoreServiceClient(must(grpc.Dial(address, grpc.WithInsecure())))
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+os.Getenv("NOETA_TOKEN"))

	outcome := follow(must(store.Create(ctx, &pb.CreateRequest{
		Agent:  os.Args[1],
		Input:  &pb.CreateRequest_Text{Text: os.Args[2]},
		Config: &pb.TaskConfig{OneShot: proto.Bool(true)},
		Follow: pb.Follow_FOLLOW_EVENTS,
	})).Recv)

	typed := bufio.NewScanner(os.Stdin)
	for len(outcome.Pending) > 0 && outcome.Pending[0].On == pb.WaitOn_WAIT_ON_APPROVAL {
		request := outcome.Pending[0]
		show("allow", request.Tool, request.InputJson, "[y/N]")
		answer := &pb.Answer{RequestId: request.RequestId, Decision: pb.Decision_DECISION_DENY}
		if typed.Scan() && strings.EqualFold(strings.TrimSpace(typed.Text()), "y") {
			answer.Decision = pb.Decision_DECISION_ALLOW
		}
		// The request may be a child's, so post to its task and go on watching our own.
		must(must(store.Post(ctx, &pb.PostRequest{
			TaskId: request.TaskId,
			Item:   &pb.PostRequest_Body{Body: &pb.InboxBody{Kind: &pb.InboxBody_Answer{Answer: answer}}},
		})).Recv())
		outcome = follow(must(store.Watch(ctx, &pb.WatchRequest{
			TaskId: outcome.TaskId, AfterSeq: outcome.LastSeq, Follow: pb.Follow_FOLLOW_EVENTS,
		})).Recv)
	}
	if outcome.Status != pb.TaskStatus_TASK_STATUS_DONE {
		log.Fatalf("task %s is %s %q", outcome.TaskId, outcome.Status, outcome.Error)
	}
	show("answer:", outcome.Answer)
}

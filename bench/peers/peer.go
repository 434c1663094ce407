// Runs puddle or database/sql for the benchmark, by the protocol of bench/peer.h.
package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log"
	"math/bits"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/puddle"
)

const (
	warming = iota
	timing
	counting
	done
	waitBuckets = 1280
)

// A pool's loan is a pointer, so passing it as an interface allocates nothing.
type pool interface {
	take() any
	give(loan any)
	close()
}

func check(failure error) {
	if failure != nil {
		log.Fatal(failure)
	}
}

type puddlePool struct{ *puddle.Pool }

func (p puddlePool) take() any {
	loan, failure := p.Acquire(context.Background())
	check(failure)
	return loan
}
func (p puddlePool) give(loan any) { loan.(*puddle.Resource).Release() }
func (p puddlePool) close()        { p.Close() }

// The driver, its connector and its connections.
type stub struct{}

func (stub) Open(string) (driver.Conn, error)             { return &stub{}, nil }
func (stub) Connect(context.Context) (driver.Conn, error) { return &stub{}, nil }
func (stub) Driver() driver.Driver                        { return stub{} }
func (stub) Prepare(string) (driver.Stmt, error)          { return nil, errors.New("a stub") }
func (stub) Begin() (driver.Tx, error)                    { return nil, errors.New("a stub") }
func (stub) Close() error                                 { return nil }

type sqlPool struct{ *sql.DB }

func (p sqlPool) take() any {
	loan, failure := p.Conn(context.Background())
	check(failure)
	return loan
}
func (p sqlPool) give(loan any) { check(loan.(*sql.Conn).Close()) }
func (p sqlPool) close()        { check(p.Close()) }

func open(name string, size int) (p pool) {
	if name == "puddle" {
		construct := func(context.Context) (any, error) { return &stub{}, nil }
		p = puddlePool{puddle.NewPool(construct, func(any) {}, int32(size))}
	} else {
		db := sql.OpenDB(stub{})
		db.SetMaxOpenConns(size)
		db.SetMaxIdleConns(size)
		p = sqlPool{db}
	}
	for i := 0; i < size; i++ {
		defer p.give(p.take())
	}
	return p
}

var epoch = time.Now()

// One read of the monotonic clock; time.Now would read two clocks.
func now() time.Duration { return time.Since(epoch) }

type pause struct{ spin, sleep time.Duration } // in microseconds

func (p pause) spend() {
	if p.spin > 0 {
		for end := now() + p.spin*time.Microsecond; now() < end; {
		}
	}
	if p.sleep > 0 {
		// time.Sleep would round up to a millisecond whenever the runtime is idle.
		left := syscall.NsecToTimespec(int64(p.sleep * time.Microsecond))
		for syscall.Nanosleep(&left, &left) == syscall.EINTR {
		}
	}
}

type request struct {
	threads, size     int
	hold, think       pause
	warm, time, count time.Duration
}

type worker struct {
	loans   [done + 1]uint64
	longest time.Duration
	buckets [waitBuckets]uint64
}

func (w *worker) record(wait time.Duration) {
	shift := bits.Len64(uint64(wait)|32) - 6
	w.buckets[shift*32+int(wait>>shift)]++
	if wait > w.longest {
		w.longest = wait
	}
}

func (w *worker) work(p pool, r request, phase *atomic.Int32) {
	for mine := phase.Load(); mine != done; {
		var loan any
		if mine != counting {
			began := now()
			loan = p.take()
			if wait := now() - began; phase.Load() != warming {
				w.record(wait)
			}
		} else {
			loan = p.take()
		}
		r.hold.spend()
		p.give(loan)
		r.think.spend()
		mine = phase.Load()
		w.loans[mine]++
	}
}

func cpuTime() int64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func trial(p pool, r request) string {
	var phase atomic.Int32
	var running sync.WaitGroup
	workers := make([]worker, r.threads)
	running.Add(r.threads)
	for i := range workers {
		go func(w *worker) {
			defer running.Done()
			w.work(p, r, &phase)
		}(&workers[i])
	}
	time.Sleep(r.warm)
	phase.Store(timing)
	time.Sleep(r.time)
	cpu, began := cpuTime(), now()
	phase.Store(counting)
	time.Sleep(r.count)
	phase.Store(done)
	elapsed := now() - began
	cpu = cpuTime() - cpu
	running.Wait()

	var all worker
	var counts strings.Builder
	for i := range workers {
		fmt.Fprint(&counts, " ", workers[i].loans[counting])
		if workers[i].longest > all.longest {
			all.longest = workers[i].longest
		}
		for bucket, count := range workers[i].buckets {
			all.buckets[bucket] += count
		}
	}
	for _, count := range all.buckets {
		fmt.Fprint(&counts, " ", count)
	}
	return fmt.Sprintf("%d %d %d%s", elapsed, cpu, all.longest, counts.String())
}

func main() {
	for {
		var r request
		if _, failure := fmt.Scanln(&r.threads, &r.size, &r.hold.spin, &r.hold.sleep, &r.think.spin,
			&r.think.sleep, &r.warm, &r.time, &r.count); failure != nil {
			return
		}
		p := open(os.Args[1], r.size)
		answer := trial(p, r)
		p.close()
		fmt.Println(answer)
	}
}

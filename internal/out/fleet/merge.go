package fleet

import (
	"container/heap"
	"iter"
	"slices"
)

// merge yields the items of all the lanes, each time the first of those that are next.
// Of equals it takes the earlier lane's.
func merge[T any](lanes []func() (T, bool), before func(a, b T) bool) iter.Seq[T] {
	return func(yield func(T) bool) {
		type head struct {
			item T
			lane int
		}
		heads := &queue[head]{less: func(a, b head) bool { return before(a.item, b.item) || !before(b.item, a.item) && a.lane < b.lane }}
		for lane, next := range lanes {
			if item, ok := next(); ok {
				heap.Push(heads, head{item, lane})
			}
		}
		for heads.Len() > 0 && yield(heads.items[0].item) {
			var ok bool
			if heads.items[0].item, ok = lanes[heads.items[0].lane](); ok {
				heap.Fix(heads, 0)
			} else {
				heap.Pop(heads)
			}
		}
	}
}

// newest keeps so many of some items that come newest first, and with reverse turns those round.
func newest[T any](items iter.Seq[T], count int, reverse bool) iter.Seq[T] {
	first := func(yield func(T) bool) {
		left := count
		for item := range items {
			if left--; !yield(item) || left == 0 {
				return
			}
		}
	}
	if !reverse {
		return first
	}
	kept := slices.Collect(first)
	slices.Reverse(kept)
	return slices.Values(kept)
}

// queue is a [heap.Interface] with the least item first.
type queue[T any] struct {
	items []T
	less  func(a, b T) bool
}

func (q *queue[T]) Len() int           { return len(q.items) }
func (q *queue[T]) Less(i, j int) bool { return q.less(q.items[i], q.items[j]) }
func (q *queue[T]) Swap(i, j int)      { q.items[i], q.items[j] = q.items[j], q.items[i] }
func (q *queue[T]) Push(item any)      { q.items = append(q.items, item.(T)) }

func (q *queue[T]) Pop() any {
	last := q.items[len(q.items)-1]
	q.items = q.items[:len(q.items)-1]
	return last
}

package importing

// A goal returns the next step towards something, or nil once that holds.
type goal func() *step

// decide returns the next step: the first of the phase's goals that does not hold yet. The last one ends the phase.
//
// A run may be suspended for any time between its observation and its write. So a step either fails if its
// object has changed, or does no harm later on, and every later phase clears away what such a step has left.
func decide(o observed) *step {
	then := func(next Phase) goal { return func() *step { return o.save(o.in(next)) } }
	finished := func() *step { return &step{verb: end} }
	goals := map[Phase][]goal{
		Measuring: {o.claimIsOriginal, o.measured, then(Stopping)},
		Stopping:  {o.claimIsOriginal, o.noCopier, o.held, o.stopped, o.setAside},
		Copying:   {o.held, o.stopped, o.noForeignClaims, o.oldRetained, o.originalGone, o.oldKept, o.provisioned, o.copied},
		Switching: {o.held, o.stopped, o.noForeignClaims, o.noCopier, o.copyIntact, o.copyBound, then(Starting)},
		Starting:  {o.noCopier, o.released, o.ownersUnmarked, o.started, then(Done)},
		Done:      {o.noCopier, o.released, o.ownersUnmarked, finished},

		UndoStopping:  {o.oldRetained, o.noCopier, o.held, o.stopped, then(UndoSwitching)},
		UndoSwitching: {o.held, o.stopped, o.noForeignClaims, o.noCopier, o.oldRetained, o.oldBound, then(UndoStarting)},
		UndoStarting:  {o.noCopier, o.released, o.ownersUnmarked, o.started, o.copyKept, o.erase},
		undone:        {o.noCopier, o.released, o.ownersUnmarked, finished},
	}
	return first(goals[o.Phase]...)
}

// fits reports whether the next step is the one that ends Measuring.
func (o observed) fits() bool {
	return o.Phase == Measuring && first(o.claimIsOriginal, o.measured) == nil
}

func first(goals ...goal) *step {
	for _, reach := range goals {
		if next := reach(); next != nil {
			return next
		}
	}
	return nil
}

func (o observed) save(r Record) *step { return change(o.old, r.on(o.old)) }

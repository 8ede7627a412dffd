package v1alpha1

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Move takes a volume to another node or pool, together with every volume that must stay on the same node. Satchel also
// uses a Move for a failover, a restore in place, and the replacement of a lost volume. Deleting a Move cancels it,
// unless it has reached the phase Committing.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,categories=satchel
// +kubebuilder:printcolumn:name=Claim,type=string,JSONPath=`.status.summary.claims`,description="The first claim, and how many more move with it"
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.spec.reason`
// +kubebuilder:printcolumn:name=From,type=string,JSONPath=`.status.from`
// +kubebuilder:printcolumn:name=To,type=string,JSONPath=`.status.to`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Progress,type=string,JSONPath=`.status.progress`
// +kubebuilder:printcolumn:name=Pause,type=string,JSONPath=`.status.pause`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Backlog,type=string,JSONPath=`.status.summary.backlog`,priority=1
// +kubebuilder:printcolumn:name="Expected Pause",type=string,JSONPath=`.status.expectedPause`,priority=1
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Progressing")].message`,priority=1
type Move struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// What to move, and where. It cannot be changed.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a move cannot be changed: delete it and create another"
	// +kubebuilder:validation:XValidation:rule="has(self.claim) != has(self.image)",message="give either claim or image"
	// +kubebuilder:validation:XValidation:rule="has(self.sources) == (self.reason == 'Restore')",message="a Restore needs sources, and no other move takes them"
	Spec MoveSpec `json:"spec"`
	// How far the move has come, and what holds it up.
	// +optional
	Status MoveStatus `json:"status,omitzero"`
}

// Concerns reports whether the move names an image, or has acquired it.
func (m *Move) Concerns(id string) bool {
	matches := func(img MovingImage) bool { return img.ID == id }
	return m.Spec.Image == id || slices.ContainsFunc(m.Status.Images, matches)
}

// RequestedNode is the destination that the spec asks for, or "" if any other node will do.
// A spec that names only a pool asks for the node that the volume is on. So does a Restore, unless the volume is lost.
// A PoolChange names that node if it is to stay there.
func (m *Move) RequestedNode() string {
	inPlace := m.Status.Restore != nil && !m.Status.Restore.Lost
	if m.Spec.Node != "" || m.Spec.Reason == MovePoolChange || (m.Spec.Pool == "" && !inPlace) {
		return m.Spec.Node
	}
	return m.Status.From
}

// MoveReason is why a move was started.
// +kubebuilder:validation:Enum=Manual;Drain;Reschedule;Recreate;Return;Rebalance;Failover;Restore;PoolChange
type MoveReason string

// The reasons for a move.
const (
	// MoveManual evicts the pods itself.
	MoveManual MoveReason = "Manual"
	// MoveDrain leaves the eviction to the drain, and is cancelled if the drain is.
	MoveDrain MoveReason = "Drain"
	// MoveReschedule follows a move whose pod could not be scheduled where it went.
	MoveReschedule MoveReason = "Reschedule"
	// MoveRecreate gives up on lost volumes: their claims get new, empty ones.
	// Creating such a Move needs the verb give-up on moves, as well as create.
	MoveRecreate MoveReason = "Recreate"
	// MoveReturn follows a disk that has come back under another name. Nothing is copied.
	MoveReturn MoveReason = "Return"
	// MoveRebalance takes displaced volumes to a node that suits their pods' preferred anti-affinity better.
	// It evicts the pods itself, and is cancelled if that would get in the way of a drain.
	MoveRebalance MoveReason = "Rebalance"
	// MoveFailover promotes the volumes' standbys, and gives up what their owner had not sent yet.
	// Creating such a Move needs the verb give-up on moves, as well as create.
	MoveFailover MoveReason = "Failover"
	// MoveRestore gives claims new volumes, filled from snapshots or backups. The old volumes become orphans.
	// Creating such a Move needs the verb give-up on moves, as well as create.
	MoveRestore MoveReason = "Restore"
	// MovePoolChange takes a volume to the pool that its claim's VolumeAttributesClass names. It evicts the pods itself.
	// Unless it names a node, the scheduler chooses one among those that have the pool.
	MovePoolChange MoveReason = "PoolChange"
)

// Replaces reports whether a move with this reason gives its claims other volumes than they have.
func (r MoveReason) Replaces() bool { return r == MoveRecreate || r == MoveRestore }

// Evicts reports whether a move with this reason evicts its pods itself when the copy is ready.
func (r MoveReason) Evicts() bool {
	return r == MoveManual || r == MoveRebalance || r == MovePoolChange
}

// MoveSpec is the request for a move.
type MoveSpec struct {
	// The PersistentVolumeClaim whose volume is to move. Give either claim or image.
	// +optional
	Claim *NamespacedName `json:"claim,omitempty"`
	// The name of the Volume or Snapshot that is to move. Give either claim or image.
	// +optional
	// +kubebuilder:validation:Pattern=`^(vol|snap)-[0-9a-f]{32}$`
	Image string `json:"image,omitempty"`
	// The destination node. If it is left out, the scheduler chooses one, unless pool is given: the volume then changes
	// pools on its present node.
	// +optional
	Node string `json:"node,omitempty"`
	// The destination pool. The default is the pool with the same name as the present one.
	// +optional
	Pool string `json:"pool,omitempty"`
	// Nodes that must not be chosen as the destination.
	// +optional
	Avoid []string `json:"avoid,omitempty"`
	// Why the move was started, which decides what it does. Manual: a user asked, and Satchel evicts the pods. Drain:
	// the node is being drained. Reschedule: the pod could not be scheduled where an earlier move took its volume.
	// Rebalance: another node suits the pods better. PoolChange: the claim's VolumeAttributesClass names another pool.
	// Return: the disk has turned up in another node, so nothing is copied. Failover: the standby takes over. Restore:
	// the claim goes back to a snapshot or a backup. Recreate: the claim of a lost volume gets a new, empty one. The
	// last three give up data, so whoever creates such a Move also needs the RBAC verb give-up on moves.
	// +optional
	// +kubebuilder:default=Manual
	Reason MoveReason `json:"reason,omitempty"`
	// For the reason Restore only: what each claim goes back to. List the claim in spec.claim, and any others on its
	// node that must go back together with it. If a pod has several lost claims, list them all.
	// +optional
	// +listType=map
	// +listMapKey=claim
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	Sources []RestoreSource `json:"sources,omitempty"`
}

// MovePhase is a step of a move.
// +kubebuilder:validation:Enum=Pending;Choosing;Recreating;Restoring;Stopping;Fencing;Copying;Ready;Finishing;Committing;Repointing;Aborting;Succeeded;Cancelled;Failed
type MovePhase string

// The phases, in order. A move can be cancelled until it reaches Committing. In that phase it aborts only if its
// destination is lost, or a failover's standby cannot be promoted. From Repointing on it only goes forward.
const (
	// MovePending waits until no other move has its volumes.
	MovePending MovePhase = "Pending"
	// MoveChoosing looks for a destination, and reserves space there.
	MoveChoosing MovePhase = "Choosing"
	// MoveRecreating makes the empty volumes of a Recreate, in place of the next three phases.
	MoveRecreating MovePhase = "Recreating"
	// MoveRestoring fills the new volumes of a Restore, while the pods run.
	MoveRestoring MovePhase = "Restoring"
	// MoveStopping closes a Restore's old volumes to new pods, and stops the pods that have them. Committing follows.
	MoveStopping MovePhase = "Stopping"
	// MoveFencing waits until the owner of a Failover's volumes can no longer write. Committing follows.
	MoveFencing MovePhase = "Fencing"
	// MoveCopying copies while the pods run.
	MoveCopying MovePhase = "Copying"
	// MoveReady keeps the copy fresh, and lets the pods be evicted unless the copy has fallen behind.
	MoveReady MovePhase = "Ready"
	// MoveFinishing waits for the volumes' release, seals them and sends the last difference.
	MoveFinishing MovePhase = "Finishing"
	// MoveCommitting changes the owner, and makes the copies live.
	MoveCommitting MovePhase = "Committing"
	// MoveRepointing changes the PersistentVolumes' node affinity, and removes the old images if no pod waits.
	MoveRepointing MovePhase = "Repointing"
	// MoveAborting puts the source back in charge, then starts over or ends.
	MoveAborting MovePhase = "Aborting"

	MoveSucceeded MovePhase = "Succeeded"
	MoveCancelled MovePhase = "Cancelled"
	MoveFailed    MovePhase = "Failed"
)

// Ended reports whether a move in this phase is over.
func (p MovePhase) Ended() bool { return p == MoveSucceeded || p == MoveCancelled || p == MoveFailed }

// MoveProgressing is the condition that says what a move is doing. It is false
// while something holds the move up, and once the move has ended.
const MoveProgressing = "Progressing"

// MoveBlockedByBudget is that condition's reason while a pod's own disruption budget holds the move up.
const MoveBlockedByBudget = "DisruptionBudget"

// MoveBehind is that condition's reason while a Ready move's copy has fallen behind, and its pods must keep running.
const MoveBehind = "Behind"

// SourceFate says why the sealed source of a move that has succeeded was not removed.
// +kubebuilder:validation:Enum=Held;Kept;Orphaned
type SourceFate string

// The fates, in order.
const (
	// SourceHeld stays until a pod has mounted the copy, and a drain of its node waits for that.
	SourceHeld SourceFate = "Held"
	// SourceKept stays likewise, but no longer holds a drain up.
	SourceKept SourceFate = "Kept"
	// SourceOrphaned is left to an operator, because a pod on the destination never mounted the copy.
	SourceOrphaned SourceFate = "Orphaned"
)

// AwaitsMount reports whether the source stays until a pod has mounted the copy.
func (f SourceFate) AwaitsMount() bool { return f == SourceHeld || f == SourceKept }

// MoveStatus is the state of a move.
type MoveStatus struct {
	// The step that the move is at. An ordinary move goes through Pending, Choosing (a destination), Copying (while the
	// pods run), Ready (for the pods to stop), Finishing (the last changes), Committing and Repointing (the
	// PersistentVolume). It ends as Succeeded, Cancelled or Failed. Aborting returns the volume to its source. Fencing
	// belongs to a Failover, Restoring and Stopping to a Restore, and Recreating to a Recreate.
	// +optional
	Phase MovePhase `json:"phase,omitempty"`
	// When the present phase began.
	// +optional
	PhaseSince metav1.Time `json:"phaseSince,omitzero"`
	// When the copy to the present destination began. The move's deadline is counted from this time.
	// +optional
	CopyingSince metav1.Time `json:"copyingSince,omitzero"`
	// The phase that the move enters once Aborting is done: it either starts over or ends.
	// +optional
	AfterAbort MovePhase `json:"afterAbort,omitempty"`
	// Why the move was aborted.
	// +optional
	AbortMessage string `json:"abortMessage,omitempty"`
	// The node that the volumes are leaving.
	// +optional
	From string `json:"from,omitempty"`
	// The node that the volumes are going to. Absent until it has been chosen.
	// +optional
	To string `json:"to,omitempty"`
	// The volumes that move together, or the one snapshot that moves.
	// +optional
	Images []MovingImage `json:"images,omitempty"`
	// For the reason Failover only: the state of the switch to the standby.
	// +optional
	Promotion *Promotion `json:"promotion,omitempty"`
	// For the reason Restore only: the state of the restore.
	// +optional
	Restore *RestoreStatus `json:"restore,omitempty"`
	// The scheduling rules of the pods that use the volumes. They are kept so that a destination can still be chosen
	// after the pods are gone.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Pods []runtime.RawExtension `json:"pods,omitempty"`
	// The pods' scheduling preference that the destination does not meet. Absent if it meets them all.
	// +optional
	Displaced string `json:"displaced,omitempty"`
	// Destinations that the move has tried without success. Each is passed over for a few minutes.
	// +optional
	FailedNodes []FailedNode `json:"failedNodes,omitempty"`
	// Old and unfinished copies that Satchel has yet to remove.
	// +optional
	Leftovers []Leftover `json:"leftovers,omitempty"`
	// Why the old copy is still on the source node after a move has succeeded. Held: no pod has mounted the new copy
	// yet, and a drain of the source waits for that. Kept: the same, but a drain no longer waits. Orphaned: a pod on
	// the destination never mounted the new copy, so the old one is kept for an operator. Absent otherwise.
	// +optional
	SealedSource SourceFate `json:"sealedSource,omitempty"`

	// The number of bytes that have been sent to the destination.
	// +optional
	BytesDone int64 `json:"bytesDone,omitempty"`
	// The number of bytes to send, as far as is known. It grows while the pods keep writing.
	// +optional
	BytesTotal int64 `json:"bytesTotal,omitempty"`
	// The values of bytesDone and bytesTotal as text, such as "1.2 GiB of 4 GiB".
	// +optional
	Progress string `json:"progress,omitempty"`
	// The average number of bytes sent in a second of copying.
	// +optional
	Rate *resource.Quantity `json:"rate,omitempty"`
	// The amount of data that the destination still lacks. Present only in the phases Copying and Ready.
	// +optional
	Backlog *resource.Quantity `json:"backlog,omitempty"`
	// How long it would take to send the last changes if the pods stopped now. Absent if there is no estimate.
	// +optional
	ExpectedPause *metav1.Duration `json:"expectedPause,omitempty"`
	// When bytesDone, bytesTotal, rate, backlog and expectedPause were last updated.
	// +optional
	MeasuredAt metav1.Time `json:"measuredAt,omitzero"`
	// When the first of the volumes stopped being usable on the source node. This is the start of the pause.
	// +optional
	SealedAt *metav1.MicroTime `json:"sealedAt,omitempty"`
	// How long the volumes could not be used: from sealedAt until their pods could be scheduled on the destination.
	// +optional
	Pause *metav1.Duration `json:"pause,omitempty"`
	// The condition Progressing, whose message says what the move is doing. It is False while something holds the move
	// up, and after the move has ended.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Some of the other fields as short text, for "kubectl get". Programs should not read it.
	// +optional
	Summary MoveSummary `json:"summary,omitzero"`
}

// MoveSummary shows a move to people.
type MoveSummary struct {
	// The first claim that moves and the number of others, such as "shop/data+1". A snapshot shows as its id.
	// +optional
	Claims string `json:"claims,omitempty"`
	// The value of status.backlog, rounded down, such as "1.2Gi".
	// +optional
	Backlog string `json:"backlog,omitempty"`
}

// MovingImage is one of the volumes, or the snapshot, that a move carries.
type MovingImage struct {
	// The name of the Volume or Snapshot.
	ID string `json:"id"`
	// The PersistentVolumeClaim that the volume is bound to.
	// +optional
	Claim *NamespacedName `json:"claim,omitempty"`
	// The spec.generation that the Volume or Snapshot had when the move took it on. A commit or an abort raises that by
	// one.
	Generation int64 `json:"generation"`
	// The pool that holds the data on the source node.
	FromPool string `json:"fromPool"`
	// For the reason Failover only: the id of the pool on the source node.
	// +optional
	FromPoolID string `json:"fromPoolID,omitempty"`
	// The pool that receives the data on the destination node.
	ToPool string `json:"toPool"`
	// For the reason Restore only: what the claim's new volume is filled from. Absent if the new volume is to be empty.
	// +optional
	Restoration *Restoration `json:"restoration,omitempty"`
	// A saved copy of the PersistentVolume, kept while Satchel replaces it with one that names the new node.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	PersistentVolume *runtime.RawExtension `json:"persistentVolume,omitempty"`
}

// FailedNode is a destination that a move has tried without success.
type FailedNode struct {
	// The name of the node.
	Name string `json:"name"`
	// When the move gave up on the node.
	At metav1.Time `json:"at"`
}

// Leftover is an old or unfinished copy that Satchel has yet to remove.
type Leftover struct {
	// The name of the Volume or Snapshot that it is a copy of.
	ID string `json:"id"`
	// The node that holds the copy.
	Node string `json:"node"`
	// The pool that holds the copy on that node.
	Pool string `json:"pool"`
	// The generation that the copy had when it was left behind. If a later move has resumed from the copy, its
	// generation is higher and it is not removed.
	Generation int64 `json:"generation"`
}

// MoveList is a list of moves.
// +kubebuilder:object:root=true
type MoveList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Move `json:"items"`
}

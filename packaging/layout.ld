/* Moves code that most agents never run out from between the code that they do run. Linux maps the pages around each
   one that a process touches, so that code would otherwise be resident too.

   Each function has a section that is named after its path, and the first pattern that matches places it. A line keeps
   together what is used together. A pattern that matches nothing does no harm. */
SECTIONS {
  .text.rare : {
    /* Identical destructors are merged, so their names say nothing of who runs them. */
    *(.text.*drop_in_place*)

    /* What an agent needs to read NodeGates. */
    *(.text.*config*objects*reader* .text.*config*objects*limits* .text.*config*objects*clash*)
    *(.text.*config*objects*settings* .text.*config*objects*transcript* .text.*config*objects*spelling*)
    *(.text.*nodegate_core7objects* .text.*nodegate_core..objects*)

    /* Generic code and trait methods with many copies, of which an agent runs few. */
    *(.text.*4core5slice4sort*)
    *(.text.*FnOnce9call_once* .text.*check4kind4Kind5check* .text.*serde_core2de5impls*)
    *(.text.*serde..private* .text.*deserialize_option* .text._ZN*core..fmt..Debug* .text.*k8s_openapi*)
    *(.text.*regex_automata..* .text.*annotate_snippets..*)

    /* The larger kinds of probe. */
    *(.text.*kinds*cni* .text.*kinds*csi* .text.*csi_node* .text.*node*kubelet* .text.*procfs*)
    *(.text.*internal*child* .text.*regex_lite*)
    *(.text.*kinds*sandbox* .text.*node*runtime*cri* .text.*node7runtime* .text.*net4grpc*)
    *(.text.*simple_dns* .text.*net3dns*)
    *(.text.*nvidia* .text.*nvml* .text.*kinds*amd* .text.*kinds*rdma* .text.*node*devices*)

    /* Rare credentials and files. */
    *(.text.*config*rule* .text.*config*objects*)
    *(.text.*jsonpath* .text.*4pest* .text.*regex_automata* .text.*regex_syntax* .text.*aho_corasick*)
    *(.text.*p521* .text.*elliptic_curve* .text.*crypto_bigint* .text.*primeorder* .text.*4sha2*)

    /* Reports of mistakes and panics. */
    *(.text.*annotate_snippets*)

    /* The other commands. */
    *(.text.*diagnose* .text.*internal7convert* .text.*internal..convert* .text.*config*chart* .text.*config*schema*)
    *(.text.*commands*validate* .text.*commands*explain* .text.*commands*nodes* .text.*commands*clean*)
    *(.text.*commands*bypass* .text.*commands*reset* .text.*commands*timings* .text.*agent5check*)
    *(.text.*objects*list* .text.*objects*pod* .text.*objects*daemon_set* .text.*objects*node_pool*)
    *(.text.*schemars* .text.*clap_complete* .text.*clap_mangen* .text.*comfy_table* .text.*serde_saphyr*3ser*)

    /* The controller. */
    *(.text.*internal10controller* .text.*internal..controller* .text.*commands*controller*)
    *(.text.*nodegate_core5fleet* .text.*nodegate_core..fleet* .text.*nodegate_core*ledger*)
    *(.text.*nodegate_core7rollout* .text.*nodegate_core..rollout*)
    *(.text.*node_watch* .text.*kube_runtime*)
  }
} INSERT AFTER .text;

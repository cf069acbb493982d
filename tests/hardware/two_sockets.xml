<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x000000ff" allowed_cpuset="0x000000ff">
    <object type="Package" os_index="0" cpuset="0x00000033">
      <object type="NUMANode" os_index="0" cpuset="0x00000033" local_memory="8589934592"/>
      <object type="L3Cache" cpuset="0x00000033">
        <object type="Core" os_index="0" cpuset="0x00000011">
          <object type="PU" os_index="0" cpuset="0x00000001"/>
          <object type="PU" os_index="4" cpuset="0x00000010"/>
        </object>
        <object type="Core" os_index="1" cpuset="0x00000022">
          <object type="PU" os_index="1" cpuset="0x00000002"/>
          <object type="PU" os_index="5" cpuset="0x00000020"/>
        </object>
      </object>
      <object type="PCIDev" pci_busid="0000:81:00.0">
        <object type="OSDev" name="cuda0"/>
        <object type="OSDev" name="nvml1"/>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x000000cc">
      <object type="NUMANode" os_index="8" cpuset="0x000000cc" local_memory="8589934592"/>
      <object type="L3Cache" cpuset="0x000000cc">
        <object type="Core" os_index="0" cpuset="0x00000044">
          <object type="PU" os_index="2" cpuset="0x00000004"/>
          <object type="PU" os_index="6" cpuset="0x00000040"/>
        </object>
        <object type="Core" os_index="1" cpuset="0x00000088">
          <object type="PU" os_index="3" cpuset="0x00000008"/>
          <object type="PU" os_index="7" cpuset="0x00000080"/>
        </object>
      </object>
      <object type="PCIDev" pci_busid="0000:01:00.0">
        <object type="OSDev" name="cuda1"/>
        <object type="OSDev" name="nvml0"/>
      </object>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="2" indexing="os">
    <indexes>0 8 </indexes>
    <u64values>10 32 32 10 </u64values>
  </distances2>
</topology>

from fault_injection import fault_injector, start_process, start_with_fault

__all__ = ["fault_injector", "start_process", "start_with_fault"]

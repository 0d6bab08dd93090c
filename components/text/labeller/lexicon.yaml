# The labeller's vocabulary. docs/evaluation.md says how to extend it from a file of your own.
# Case, hyphens and regular plurals don't matter. (a|b) is a choice, and (a|) is optional. The longest phrase wins.
version: 1

findings:
  enlarged_cardiomediastinum:
    - mediastinal (mass|hematoma|fullness)
    - paratracheal (prominence|widening|fullness)
  cardiomegaly: [cardiomegaly, megalocardia, increase in (the|) (heart|cardiac) (size|silhouette)]
  lung_opacity:
    - (opacity|opacification|opacified|infiltrate|infiltration|infiltrative|haziness|haze|shadowing|ground glass|groundglass)
    - (airspace|air space|alveolar) (disease|process|abnormality|change|filling|density|shadowing|opacity)
    - (density|radiodensity|white out|whiteout|hazy change|reticulation)
    - (reticular|reticulonodular) (pattern|change)
    - (nodular|masslike|mass like) (opacity|density|shadow|shadowing)
    - consolidative opacity
    - (patchy|focal|streaky|linear|hazy|rounded|ill defined|fluffy|homogeneous|inhomogeneous|heterogeneous) shadow
    - (radiopacity|radioopacity|infiltrated|fibroinfiltrate|fibroinfiltration)
    - (radiopaque|radioopaque|radio opaque|opaque|radiodense) (shadow|lesion|area|patch|hemithorax)
  lung_lesion:
    - (nodule|micronodule|nodularity|mass|tumor|neoplasm|carcinoma|malignancy|metastasis|metastatic disease|spn)
    - (lung|pulmonary|cavitary|cavitating|coin|spiculated|nodular|mass|parenchymal|lobe|apical|hilar) lesion
    - (lung|bronchogenic) cancer
    - (neoplastic|metastatic|malignant) (process|lesion|deposit)
    - (nodular|masslike|mass like) (opacity|density|shadow|shadowing)
  edema:
    - (edema|edematous|chf|ccf|lvf|kerley|septal line|bat wing|batwing)
    - kerley (a|b|c|) line
    - (heart|cardiac|ventricular|congestive|overt|mild|early) failure
    - (fluid|volume) overload
    - cardiac decompensation
    - (vascular|venous|pulmonary|hilar|perihilar|central|) congestion
    - (pulmonary|) venous hypertension
    - (vessel|vasculature|vascularity) (is|are|appear|) (mildly|) congested
    - congested (pulmonary|) (vessel|vasculature|lung)
    - (cephalization|vascular redistribution)
    - upper (lobe|zone) (venous|blood|) diversion
  consolidation: [consolidation, consolidative, consolidated, consolidating, consolidative opacity, air bronchogram]
  pneumonia:
    - (pneumonia|bronchopneumonia|pneumonic|pneumonitis|pna|infection|infectious|infective|lrti)
  atelectasis:
    - (atelectasis|atelectatic|atx|collapse|collapsed)
    # R2Gen's cleaner deletes the stroke of "atelectasis/scarring", and models trained on its text write the result.
    - (atelectasisscar|atelectasisscarring|scarringatelectasis|atelectasisinfiltrate|atelectasisairspace)
  pneumothorax: [pneumothorax, ptx, hydropneumothorax, hemopneumothorax, pleural (air|gas)]
  pleural_effusion:
    - (pleural|) effusion
    - (pleural|subpulmonic|fissural) (fluid|collection)
    - fluid (in|within|along) (the|) (right|left|) (minor|major|horizontal|oblique|) (fissure|pleural space)
    - (hydrothorax|hemothorax|chylothorax|empyema|hydropneumothorax|hemopneumothorax)
    - pleural (and|or) pericardial effusion
    - fluid (in|within) both pleural spaces
  pleural_other:
    - (pleural|fissural|pleuroparenchymal|pleural parenchymal) (thickening|scar|scarring|plaque|calcification|fibrosis)
    - (thickening|calcification) (of|in|along) (the|) (right|left|) (minor|major|horizontal|oblique|) (fissure|pleura)
    - (thickened|calcified) (pleura|fissure)
    - (apical|biapical|pleural) (cap|capping|thickening)
    - fibrothorax
  fracture: [fracture (line|), fractured, fx, broken (rib|clavicle)]
  support_devices:
    - (tube|tubing|catheter|cannula|drain|pigtail|sheath|introducer|stent|device|support apparatus|support line)
    - (ng|og|et|nj|peg|nasogastric|orogastric|endotracheal|enteric|feeding|chest|tracheostomy|thoracostomy) tube
    - (chest|intercostal|pleural|mediastinal) drain
    - (hardware|arthroplasty|prosthesis|prostheses|screw)
    - (ett|ngt|ogt|picc|pic line|cvc|cvl|cvp line|iabp|lvad|ecmo|impella|dobhoff|swan ganz|hickman|vascath|permcath)
    - (central|venous|jugular|ij|rij|lij|subclavian|arterial|picc|dialysis|femoral|midline|pa|port|access|sided) (line|catheter)
    - (lines and tubes|tubes and lines|line placement|line insertion|line tip|cordis|quinton|pleurx|catheterization)
    - (monitor|monitoring|ecg|ekg|telemetry|overlying|external) (lead|wire|electrode)
    - (dual|single|bipolar) (lead|chamber)
    - tip (is|) (seen|visualized|projected|projecting|project|terminating|terminate|lying|lie|) (in|at|over|within|of)
    - tip (is|) (seen|visualized|) (overlying|overlie|approximating|above|below|terminate|project|projecting)
    - (occluder|implantable|prosthetic|bone anchor|suture anchor|internal fixation|orif|fixation plate|spinal rod|ivc filter)
    - (port|portacath|port a cath|mediport|powerport|tracheostomy|trach|intubated|intubation)
    - (pacemaker|pacer|ppm|icd|aicd|crt|defibrillator|generator|stimulator|neurostimulator|loop recorder|balloon pump)
    - (pacing|pacer|pacemaker|icd|aicd|defibrillator|atrial|ventricular|epicardial|sinus) (lead|wire|electrode)
    - (valve|valvular) (replacement|prosthesis)
    - (prosthetic|mechanical|artificial|bioprosthetic|replacement) (aortic|mitral|tricuspid|heart|cardiac|) valve
    - (avr|mvr|tavr|tavi|annuloplasty|vp shunt|ventriculoperitoneal shunt)
    - (support|supporting|supportive|monitoring|medical) (equipment|apparatus|appliance|material)
    - (all|other|remaining|existing|support|supporting|invasive|indwelling|vascular|intravenous|iv|umbilical) line
    - line (is|are|remain|appear|look|) (unchanged|stable|the same|in place|in situ|in position|well positioned)
    - line (is|are|remain) in (good|satisfactory|appropriate|standard|stable|unchanged|similar|expected) position

# Abnormalities outside the 14. They count in term F1, and rule out no_finding.
other_findings:
  emphysema: [emphysema, emphysematous, copd, bulla, bullae, bullous, bleb, obstructive (lung|pulmonary|airway) disease]
  hyperinflation:
    - (hyper|hyper |over|over )(inflation|inflated|expansion|expanded|aerated|aeration|lucent|lucency)
    - (increased|large|high) lung volume
  low_lung_volumes:
    - (low|lower|decreased|reduced|diminished|small) (lung|) volume
    - lung volume (is|are|remain|) (mildly|slightly|very|somewhat|) (low|decreased|reduced|diminished)
    - (hypo|hypo |under|under )(inflation|inflated|ventilation|ventilated|expanded)
    - (poor|shallow|suboptimal) (inspiration|inspiratory effort)
  volume_loss: [volume loss, loss of volume]
  crowding: [crowding, crowded]
  scarring: [scar, scarring, fibrosis, fibrotic, cicatrix, fibrocalcific, fibrocalcified, fibronodular]
  interstitial_markings:
    - interstitial (marking|prominence|pattern|change|disease|lung disease|thickening|abnormality)
    - (increased|prominent|coarse|coarsened) (lung|bronchovascular|interstitial) marking
    - (peribronchial|bronchial wall|septal) (cuffing|thickening)
  cavity:
    - (cavitation|cavitary|cavitating|cavitatory|abscess|pneumatocele|cyst)
    - cystic (change|lesion|lucency|space)
    - (cavity|air fluid level|mycetoma|aspergilloma|fungus ball)
  tuberculosis: [(tuberculosis|tb) (infection|), ptb, koch, tuberculoma, miliary]
  other_lung_disease:
    - (sarcoidosis|sarcoid|silicosis|asbestosis|pneumoconiosis|ild|honeycombing|ards|respiratory distress syndrome)
    - (bronchitis|bronchiolitis|contusion|hemorrhage|infarct|infarction|embolism)
    - pulmonary (arterial|artery|) hypertension
  mediastinal_shift:
    - (mediastinal|tracheal|midline) (shift|deviation)
    - (trachea|mediastinum) (is|) (shifted|deviated|displaced)
    - (shift|deviation) of (the|) (trachea|mediastinum)
  bronchiectasis: [bronchiectasis, bronchiectatic]
  granuloma:
    - (granuloma|granulomata|granulomatous)
    - granulomatous (disease|infection|process)
  calcification: [calcification, calcified, calcific]
  atherosclerosis: [atherosclerosis, atherosclerotic, atheroma, atheromatous]
  tortuous_aorta: [tortuous, tortuosity, unfolded, unfolding, ectatic, ectasia]
  aneurysm: [aneurysm, aneurysmal]
  adenopathy: [adenopathy, lymphadenopathy]
  blunted_angle: [blunting, blunted]
  raised_diaphragm: [elevation, elevated, eventration, raised]
  flat_diaphragm: [flattening, flattened]
  hernia: [hernia]
  pericardial_effusion: [pericardial (effusion|fluid), pleural (and|or) pericardial effusion]
  free_air: [pneumoperitoneum, free (intraperitoneal|subdiaphragmatic|abdominal|) (air|gas)]
  pneumomediastinum: [pneumomediastinum, mediastinal (air|gas|emphysema)]
  subcutaneous_air: [(subcutaneous|surgical|soft tissue) (emphysema|air|gas)]
  degenerative_change:
    - (degenerative|degeneration|spondylosis|spondylotic|osteophyte|spurring|arthritis|arthritic|osteoarthritis|djd|dish)
  spinal_curvature:
    - (dextro|levo|kypho|)(scoliosis|scoliotic|curvature)
    - (kyphosis|kyphotic)
  osteopenia: [osteopenia, osteopenic, osteoporosis, osteoporotic, demineralization, demineralized]
  deformity: [deformity, wedging, pectus, (vertebral|vertebral body) collapse, collapsed (vertebra|vertebrae|vertebral)]
  dislocation: [dislocation, subluxation]
  bone_lesion: [(lytic|sclerotic|blastic|bone|bony|osseous|rib|destructive) (lesion|metastasis|metastatic disease)]
  foreign_body: [foreign body, bullet, shrapnel, (metallic|metal) (density|fragment|opacity)]
  surgical_change:
    - (sternotomy|thoracotomy|cabg|lobectomy|pneumonectomy|mastectomy|cholecystectomy|clip|suture|staple)
    - (postsurgical|postoperative|post surgical|post operative|sternal wire|vertebroplasty|kyphoplasty|cement)
    - (thoracotomy|lobectomy|pneumonectomy|mastectomy|resection|excision) for

anatomy:
  heart:
    - (heart|cardiac) (size|silhouette|shadow|contour|outline|diameter|)
    - (cardiothoracic ratio|cardio thoracic ratio|ct ratio|ctr|cardiopericardial silhouette)
    - (cardiomediastinum|cardiomediastinal|cardio mediastinal) (silhouette|contour|shadow|width|)
    - (left|right|) (ventricle|ventricular|atrium|atrial)
  mediastinum:
    - (mediastinum|mediastinal|cardiomediastinum|cardiomediastinal|cardio mediastinal) (silhouette|contour|shadow|width|)
  lungs: [lung (field|parenchyma|volume|), pulmonary (parenchyma|)]
  pleura: [pleura, pleural (space|surface|), (costophrenic|cp) (angle|sulcus|sulci|recess|recesses)]
  vessels: [(pulmonary|) (vasculature|vascularity|vessel|vascular), pulmonary (artery|arterial|vein)]
  hila: [hilum, hila, hilar]
  aorta: [aorta, aortic]
  trachea: [trachea, tracheal, airway]
  diaphragm: [diaphragm, hemidiaphragm, diaphragmatic]
  bones:
    - (bone|bony|osseous|osseus|skeleton|skeletal|musculoskeletal|rib|spine|vertebra|vertebrae|clavicle)
    - (vertebral body|shoulder|humerus|humeral|scapula|sternum|glenoid)
  soft_tissues: [soft tissue, breast, axilla, axillary, neck, chest wall, skin]
  lymph_nodes: [(mediastinal|hilar|) (lymph|) node]
  thyroid: [thyroid, goiter]
  abdomen: [abdomen, abdominal, luq, ruq, epigastrium, bowel, stomach, liver, spleen, upper quadrant, gallbladder, kidney, colon]
  chest: [cardiopulmonary, intrathoracic, chest]

# What is said of anatomy.
qualities:
  normal:
    - (normal|normally|unremarkable|wnl|intact|clear|sharp|midline|preserved|nonenlarged|non enlarged)
    - (within|) (the|) (upper|) (limit|range) of normal
    - (upper|top|high|within) normal
    - within normal limit
    - normal and (stable|unchanged)
    - well (aerated|expanded|inflated)
    - (clear|free) of
  enlarged:
    - (enlarged|enlargement|enlarging|widened|widening|wide|dilated|dilation|dilatation|engorged|engorgement|congested)
    - increase in (the|) size
    - enlarged (but|and) (stable|unchanged)
  prominent: [large, big, increased, prominent, prominence, globular]  # enlarged, where nothing else is meant
  borderline:
    - borderline (enlarged|enlargement|)
    - (upper|top|) (limit|) (of|) normal (in size|) (to|or|/) (mildly|slightly|minimally|borderline) enlarged
  abnormal: [not normal, not clear, not intact, abnormal, abnormality, disease, process, finding]

sizes:
  small: [small, tiny, trace, minimal, minimally, mild, mildly, slight, slightly, subtle, subsegmental]
  moderate: [moderate, moderately]
  large: [large, severe, severely, marked, markedly, massive, massively, extensive, huge]

sides:
  left: [left, lt, lll, lul, lingula, lingular]
  right: [right, rt, rll, rml, rul]
  both: [bilateral, bilaterally, both, bibasilar, bibasal, biapical]

cues:
  # "_before" cues stand before the finding and "_after" cues after it. A phrase in both lists may stand on either side.
  negation_before:
    - (no|not|without|never|neither|nor|nil|absent|w/o|isn't|aren't|don't|doesn't)
    - (negative|neg) (for|acute)
    - (free|clear|absence|lack) of
    - (rather than|instead of|no longer|nothing to suggest|nothing to indicate)
    - (fail|failed) to (show|demonstrate|reveal)
  resolution:
    - (resolution|removal|clearing|clearance|disappearance|resection|excision|evacuation|extraction) of
    - (resolved|removed|cleared|discontinued|resected|excised)
  negation_after:
    - (absent|none|nil|resolved|removed|removal|cleared|gone|discontinued|disappeared|excluded|ruled out|taken out)
    - (negative|lacking|pulled out|explanted|reexpanded|re expanded|resected|excised|evacuated|extracted)
    - (not applicable|n/a|reported in error|described in error|retracted)
    - (is|was|represent|represented) (due to|) (a|an|) (skin fold|skinfold|artifact|artefact|artifactual|nipple shadow)
    - (not|no longer|cannot|isn't|aren't) (be|) (seen|present|identified|visualized|visible|evident|appreciated|demonstrated)
    - (not|no longer|cannot|isn't|aren't) (be|) (apparent|reproduced|recurred|a feature|noted|detected|observed|found|shown|suspected|in place|in situ)
  hedge_before:
    - (possible|possibly|probable|probably|likely|perhaps|maybe|presumed|presumably|suspect|suspected|equivocal)
    - (may|might|could|can) (be|)
    - (question|questionable|questionably|questioned|query|borderline|differential|alternatively|consider|favor|favored)
    - (suggest|suggesting|suggestive|suggestion|suggested|possibility|unlikely|doubt)
    - (uncertain|unclear) (whether|if) (there is|there are|)
    - (thought|felt|believed) to (be|represent|reflect)
    - (suspicious|suspicion|concern|concerning|worrisome) (for|of)
    - (cannot|can not|can't|could not|not|difficult to|unable to|hard to|impossible to) (exclude|rule out)
    - (must|should|need to|necessary to|important to) (exclude|rule out)
    - (versus|vs)
    - (which|that) (would|might|could|may) (suggest|indicate)
    - (may|might|could|can) be (seen|found|observed|encountered) (with|in the setting of|in the context of|in cases of)
    - (which|that|this|these|as) (may|might|could|can) (be seen|be found|be observed|occur) (with|in)
    - (which|that|as) (is|are|) (often|commonly|sometimes|usually|typically) (seen|found) (with|in)
  hedge_after:
    - (possible|possibility|probable|likely|unlikely|suspected|questioned|questionable|suggested|favored|equivocal)
    - (cannot|can not|can't|could not|not|isn't) (yet|) (be|) (excluded|ruled out)
    - "(cannot|can not|can't|could not) (however|therefore|, however ,|, therefore ,|, though ,) be (excluded|ruled out)"
    - (must|should|to) be (clinically|further|) (excluded|ruled out)
    - (need|require|warrant) (exclusion|excluding|ruling out)
    - (difficult|hard|impossible) to (exclude|rule out)
    - (may|might|could) be (present|seen|developing|superimposed)
    - (should|could|may|must) be considered
    - (a|another) (consideration|possibility|concern)
    - (in|within) the differential
    - (may|might|could|can) (look|appear) (similar|similarly|the same)
    - (may|might|could|can) have (this|a similar|the same) appearance
    - (borderline|if any)
    - (cannot|can not|can't) be (assessed|evaluated)
    - "?"
  # What an X-ray can miss. The report doesn't state the finding before it.
  caveat_after:
    - (may|might|could|can) (easily|) (be|remain|go) (missed|occult|obscured|hidden|masked|overlooked|undetected|inapparent)
    - (may|might|could|can) be (invisible|difficult to see|difficult to detect|hard to see|hard to detect)
    - (may|might) not be (seen|visible|visualized|apparent|evident|detected|detectable|demonstrated|identified|shown)
    - (often|frequently|sometimes|easily) (missed|occult|overlooked)
  # The finding before it is there, even if a negated list seemed to run on.
  persistence:
    - (persist|remain|stable|unchanged|improved|improving|worse|worsened|increased|decreased|smaller|larger|similar|again)
    - (small|mild|moderate|large|terminate|in situ|in place)
  # What follows is asked about, or past: the report doesn't state it.
  history:
    - (history|hx) of
    - (may|might|could|can) (obscure|mask|hide|miss|mimic)
    - (thoracotomy|lobectomy|pneumonectomy|mastectomy|resection|excision) for
    - to (ensure|document|confirm|assess|evaluate)
    - (hx|h/o|r/o|rule out|to r/o|to rule out|to exclude|risk of|risk for|in case of|treated for|treatment for)
    - (evaluate|evaluation|eval|assess|assessment|screening|correlate|correlation|monitor|look|check) (clinically|) for
    - (evaluation|detection|assessment) of
    - (sensitive|insensitive|sensitivity) (for|to|in)
    - (if|whether) (there is|there are|there remains|)
  # Those of them that are a hedge once the report has stated a finding.
  rule_out: [r/o, rule out]
  # Denying a finding after these says nothing of what was there before.
  new:
    - (new|newly|developing|enlarging|worsening|increasing|growing|progressive|progressing)
    - (interval|) (development|appearance) of (a|an|any|) new
    - interval development of
  # A part that is only called so, or else the whole study, is not known to be normal.
  unchanged:
    - (unchanged|stable|unaltered|static|not changed|as before|similar to|same as)
    - as (on|in) (the|) (prior|previous|earlier|last|comparison)
    - (no|without|little) (evidence of|) (significant|substantial|appreciable|relevant|definite|major|acute|overall|) (interval|) (change|difference) (in|)
  rest_unchanged:
    - no (other|further|additional) (significant|substantial|appreciable|relevant|) (interval|) (change|difference)
    - otherwise (,|) (there is|there has|) (no|little) (significant|substantial|appreciable|relevant|) (interval|) (change|difference)
    - otherwise (,|) (unchanged|stable|unaltered|as before|similar|not changed)
    - (rest|remainder|everything else|all else) (of the|) (exam|examination|study|film|chest|finding|) (is|are|remain|appear|) (unchanged|stable|as before)
    - (other|remaining) finding (is|are|remain|appear|) (unchanged|stable|as before)
  # Sections that are skipped, and those that end the skipping.
  history_heading:
    - "(history|indication|hx|reason for exam|reason for examination|reason for study|comparison|technique|recommendation):"
    - "clinical (details|information|question|data|history|indication):"
    - "not (assessed|evaluated):"
  report_heading: ["(findings|impression|conclusion|report|opinion|comment|summary|result):"]
  sentence_end: [".", "!", "?", ";"]
  # A new clause, which no earlier cue reaches.
  turn:
    - (but|however|although|though|yet|except|whereas|while|otherwise|with|after|following|despite|since|because|given|so)
    - (apart from|aside from|other than|besides|status post|s/p)
    - otherwise (,|) (unchanged|stable|unaltered|as before|similar|not changed)
    - there (is|are|was|were|has|have|remain|appear)
  comma: [","]
  and: [and, "&", as well as, plus]
  or: [or, /, and/or, nor, versus, vs]
  colon: [":"]
  # Findings that may only describe the next one: "or calcified nodule" is one item of a list.
  adjective:
    - (calcified|calcific|pneumonic|infectious|infective|atelectatic|consolidative|consolidating|consolidated|collapsed)
    - (infiltrative|edematous|fibrotic|granulomatous|bullous|emphysematous|degenerative|fractured|ground glass|elevated)
    - (postoperative|postsurgical|post operative|post surgical|prosthetic|implantable|opacified|aneurysmal)
    - (cavitary|cavitating|cavitatory|miliary|fibronodular|fibrocalcific|fibrocalcified)
  singular: [is, was, has]
  pronoun: [this, it, these, they, which]
  article: [the, a, an]
  verb: [is, are, was, were, has, have, appear, remain, seen, noted, identified, present, demonstrated, evident]
  # What follows it is a part of its own: "the chest shows an enlarged heart".
  showing: [show, showing, showed, reveal, revealing, revealed, demonstrate, demonstrating, depict, display]
  # The whole study is called normal.
  all_normal:
    - (normal|negative|unremarkable) (chest|) (study|exam|examination|film|radiograph|radiography|x ray|xray|cxr)
    - (study|exam|examination|film|radiograph) (is|) (normal|unremarkable|within normal limit)
    - (negative|negative chest|nad|normal for age)
  # After a comma or "and", these begin a new statement. Sizes and sides do too, unless the list goes on with "or".
  opener:
    - (stable|unchanged|persistent|persisting|residual|continued|again|improved|improving|known|old|healed)
    - (mild|mildly|small|minimal|trace|tiny|slight|possible|probable|likely|questionable|borderline|only|just)
    - (may|might|could) (be|)
    - (cannot|can not|can't) (exclude|rule out)
    - (placement|insertion|development) of
    - (worsening|increasing|decreasing|decreased|ongoing|post|leaving|question|this)
    - (1|2|3|4|5|6|7|8|9)
  # Words of place: anatomy after them tells where something is.
  place: [in, at, over, overlying, behind, near, along, within, above, below, beneath, into, adjacent to, obscuring, obscure]
  # Those of them after which a finding lies in the part, and not just in front of it.
  inside: [in, within]
  tissue: [soft tissue]
  # Where no lung lies behind a shadow.
  outside_chest:
    - (abdomen|abdominal|upper quadrant|luq|ruq|epigastrium|stomach|bowel|colon|kidney|gallbladder|spleen|liver|flank)
    - (neck|thyroid|shoulder|humerus|humeral|glenoid|arm|axilla|axillary|jaw|chin)
    - (subdiaphragmatic|infradiaphragmatic|extrathoracic)
    - (below|beneath|under|inferior to) (the|) (right|left|) (diaphragm|hemidiaphragm)
    - (outside|outside of|external to) (the|) (chest|thorax|patient|lung|body)
  # Where in the lungs.
  lung_zone: [lobe, zone, base, basal, basilar, apex, apical, apices, retrocardiac, perihilar, midlung, interspace]
  # Single words that show a text to be in another language.
  foreign:
    - (kein|keine|keinen|keiner|ohne|und|der|das|mit|ist|sind|nicht|ein|eine|rechts|beidseits|lunge|herz|im|bei|oder|zur)
    - (pas|de|du|des|le|la|les|sans|avec|est|une|aucun|aucune|dans|droit|droite|gauche|ni|au)
    - (sin|con|del|el|los|las|hay|se|una|que|por|derecho|derecha|izquierdo|izquierda|derrame|en)
    - (sem|com|não|nao|da|dos|em|direito|direita|esquerdo|esquerda)
    - (senza|della|dei|delle|di|il|nessun|nessuna|destro|destra|sinistro|sinistra|assenza|versamento)
    - (geen|het|een|zonder|niet|ingen|inga|och|og|ikke|utan|uden|uten|bez|brak|nie|jest|ve|yok|ile|tidak|dan|tak)
  # Single words that are read as if they weren't there.
  filler:
    - (been|also|entirely|completely|totally|fully|definitely|definitively|clearly|convincingly|confidently|currently)
    - (significantly|substantially|appreciably|grossly|radiographically|essentially|still|readily|now|reliably|safely)
  # Phrases that only look like a finding or a cue.
  ignore:
    - (no|without) (evidence of|) (significant|substantial|appreciable|relevant|further|) (interval|) (increase|decrease)
    - (no|without) (evidence of|) (significant|substantial|appreciable|) (interval|) (improvement|worsening|progression)
    - not yet changed
    - (no|without) (complete|interval|) resolution
    - not (yet|) (decreased|improved|worsened|resolved|cleared|removed|only)
    - not (seen|present|identified|visualized|visible|evident) (previously|before)
    - not (seen|present|identified|visualized|visible|evident) (on|in) (the|) (prior|previous|earlier|comparison|lateral)
    - not (well|as well) (seen|visualized|evaluated|assessed|demonstrated)
    - tip (is|) not (seen|visualized|visible|included|identified)
    - tip of the (scapula|spleen|liver|rib)
    - (prior|previous|old|remote|past) (histoplasmosis|tuberculous|) infection
    - (lung|) (mass|nodule|carcinoma|cancer|tumor) (resection|excision)
    - (high|low|increased) density (material|contrast|barium)
    - (chest|thoracic|pleural|abdominal|peritoneal|glenoid|oral|medullary) cavity
    - (pleural|paraspinal|paravertebral|junction|fold|suture) line
    - (de novo|en face|en bloc)
    - (should|must|can|could|may|will|to) be (removed|resected|excised|evacuated|extracted|discontinued)
    - breast (prosthesis|prostheses)
    - (partial|partially|partly|incomplete|incompletely|near|nearly|almost|largely|mostly) (resolved|cleared|resected|excised|evacuated)
    - (partial|incomplete|near|near complete|nearly complete|almost complete) (interval|) (resolution|clearing|resection|excision|evacuation) of
    - (consistent|compatible|in keeping|associated) with
    - (joint|knee|suprapatellar|shoulder) effusion
    - (soft tissue|subcutaneous|marrow) (edema|mass)
    - (bone|bony|osseous|mineral|breast|nipple|sclerotic) (density|shadowing)
    - (no|without) (evidence of|sign of|) tension
    - (fractured|broken) (sternal|sternotomy|) wire
    - wire fracture
    - (mass effect|body mass)
    - in (size|contour|appearance|caliber|configuration)

# Other spellings and irregular plurals of single words.
spellings:
  edema: [oedema]
  edematous: [oedematous]
  tumor: [tumour]
  favor: [favour]
  favored: [favoured]
  caliber: [calibre]
  goiter: [goitre]
  visualized: [visualised]
  cephalization: [cephalisation]
  demineralization: [demineralisation]
  hematoma: [haematoma]
  hemorrhage: [haemorrhage]
  homogeneous: [homogenous]
  inhomogeneous: [inhomogenous, nonhomogeneous, nonhomogenous]
  heterogeneous: [heterogenous]
  hemothorax: [haemothorax, hemothoraces, haemothoraces]
  hemopneumothorax: [haemopneumothorax]
  pneumothorax: [pneumothoraces, pneumothoraxes, pneumothoracies]
  hydropneumothorax: [hydropneumothoraces]
  atelectasis: [atelectases]
  metastasis: [metastases, mets]
